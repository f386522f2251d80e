//! Shortens C++ names for a reader at a terminal. Other output keeps them whole, since tools parse it.

/// Guest symbols can nest without limit.
const DEEPEST: usize = 64;

/// The namespaces in which the standard libraries version their types.
const INLINE_NAMESPACES: [&str; 3] = ["std::__cxx11::", "std::__1::", "std::_V2::"];

/// Templates whose later arguments have defaults.
const CONTAINERS: [&str; 20] = [
    "basic_string",
    "basic_string_view",
    "basic_ostream",
    "basic_istream",
    "basic_ostringstream",
    "basic_istringstream",
    "basic_stringstream",
    "vector",
    "deque",
    "list",
    "forward_list",
    "set",
    "multiset",
    "map",
    "multimap",
    "unordered_set",
    "unordered_multiset",
    "unordered_map",
    "unordered_multimap",
    "unique_ptr",
];

/// Those defaults, each of which is a template of the first argument.
const DEFAULTS: [&str; 6] = ["allocator", "char_traits", "less", "hash", "equal_to", "default_delete"];

/// `std::vector<std::string>`, for what the compiler spells in 200 characters.
pub(super) fn shortened(text: &str) -> String {
    let text = INLINE_NAMESPACES.iter().fold(text.to_string(), |text, inline| text.replace(inline, "std::"));
    shorten(&text, 0)
}

fn shorten(mut rest: &str, depth: usize) -> String {
    let mut short = String::new();
    while let Some((before, after)) = rest.split_once('<').filter(|_| depth < DEEPEST) {
        short += before;
        // The `<` of an operator opens nothing.
        let is_operator = short.trim_end_matches('<').ends_with("operator");
        let Some((arguments, following)) = (!is_operator).then(|| split_arguments(after)).flatten() else {
            (short, rest) = (short + "<", after);
            continue;
        };
        let arguments = arguments.iter().map(|argument| shorten(argument.trim(), depth + 1)).collect();
        let start =
            short.trim_end_matches(|letter: char| letter.is_alphanumeric() || "_:".contains(letter)).len();
        let name = short.split_off(start);
        (short, rest) = (short + &instance(&name, arguments), following);
    }
    short + rest
}

/// The arguments up to the `>` that closes them, and what follows it.
fn split_arguments(text: &str) -> Option<(Vec<&str>, &str)> {
    let (mut arguments, mut start, mut depth) = (Vec::new(), 0, 0usize);
    for (at, letter) in text.char_indices() {
        match letter {
            '<' | '(' | '[' | '{' => depth += 1,
            '>' if text[..at].ends_with('-') => {}
            ',' | '>' if depth == 0 => {
                arguments.push(&text[start..at]);
                start = at + 1;
                if letter == '>' {
                    return Some((arguments, &text[start..]));
                }
            }
            '>' | ')' | ']' | '}' => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

/// DWARF gives a type's own name without its namespace.
fn instance(name: &str, mut arguments: Vec<String>) -> String {
    let bare = name.strip_prefix("std::").unwrap_or(name);
    if CONTAINERS.contains(&bare) {
        while arguments.len() > 1 && is_default(&arguments) {
            arguments.pop();
        }
        if arguments == ["char"] && bare.starts_with("basic_") {
            return name.replacen("basic_", "", 1);
        }
    }
    format!("{name}<{}>", arguments.join(", "))
}

/// Whether the last argument is a default.
fn is_default(arguments: &[String]) -> bool {
    let [first, .., last] = arguments else { return false };
    let is_of_first = |template: &&str| *last == format!("std::{template}<{first}>");
    DEFAULTS.iter().any(is_of_first) || arguments.len() > 2 && last.starts_with("std::allocator<std::pair<")
}

#[cfg(test)]
mod tests {
    use super::shortened;

    const STRING: &str = "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >";

    #[test]
    fn defaults_are_dropped() {
        let map = format!(
            "std::map<{STRING}, int, std::less<{STRING} >, std::allocator<std::pair<{STRING} const, int> > >"
        );
        assert_eq!(
            shortened(&format!("{map}::at({STRING} const&)")),
            "std::map<std::string, int>::at(std::string const&)"
        );
        assert_eq!(shortened("vector<int, std::allocator<int> >"), "vector<int>");
        let print = "operator<<(std::basic_ostream<char, std::char_traits<char> >&, std::unique_ptr<A, std::default_delete<A> >)";
        assert_eq!(shortened(print), "operator<<(std::ostream&, std::unique_ptr<A>)");
    }

    #[test]
    fn other_arguments_are_kept() {
        for name in [
            "std::vector<int, Pool<int>>",
            "std::set<int, std::greater<int>>",
            "std::map<int, std::less<long>>",
            "mine::vector<int, std::allocator<int>>",
            "A::operator<(A const&)",
            "Box<fn(u8) -> u8>::call",
            "<alloc::vec::Vec<T> as core::ops::Drop>::drop",
            "broken<(",
        ] {
            assert_eq!(shortened(name), name);
        }
    }

    #[test]
    fn deep_nesting_is_survived() {
        let name = "a<".repeat(5000) + &">".repeat(5000);
        assert_eq!(shortened(&name), name);
    }
}
