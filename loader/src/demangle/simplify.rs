//! Rewrites a mangled C++ name without the parts that `cpp_demangle` cannot read.
//!
//! Those are C++20's constraints, requires-expressions and declarations of template parameters. They
//! cannot just be cut out, because the rest of the name refers back to types in them by number. So the
//! whole name is parsed, by the grammar of the Itanium C++ ABI, and each back reference is written out.

/// Bounds on nesting, and on the growth of a name whose back references are written out.
const DEEPEST: u32 = 200;
const LONGEST: usize = 1 << 16;
/// Stands for an expression among template arguments.
const ELLIPSIS: &str = "3...";

/// A name, or a type, that later parts may refer back to and extend.
#[derive(Clone, Default)]
pub(super) struct Name {
    /// The function that it is local to: `Z...E`.
    function: String,
    qualifiers: String,
    path: String,
    is_nested: bool,
    is_constructor_template: bool,
}

pub(super) struct Parser<'a> {
    pub rest: &'a str,
    substitutions: Vec<Name>,
    /// The scope in an unresolved name is mangled as any type is, as gcc does, and not as the ABI says.
    pub has_typed_scopes: bool,
    depth: u32,
    written: usize,
}

/// The simpler forms of `symbol`, one for each way of reading it.
pub(super) fn readings(symbol: &str) -> impl Iterator<Item = String> {
    [false, true].into_iter().filter_map(move |has_typed_scopes| {
        let rest = symbol.strip_prefix("_Z").filter(|rest| rest.is_ascii())?;
        let mut parser = Parser { rest, substitutions: Vec::new(), has_typed_scopes, depth: 0, written: 0 };
        let encoding = parser.encoding()?;
        // What follows a dot tells a compiler's clones apart.
        (parser.rest.is_empty() || parser.rest.starts_with('.'))
            .then(|| format!("_Z{encoding}{}", parser.rest))
    })
}

impl From<String> for Name {
    fn from(path: String) -> Self {
        Self { path, ..Self::default() }
    }
}

impl Name {
    fn text(&self) -> String {
        let Self { function, qualifiers, path, .. } = self;
        if self.is_nested { format!("{function}N{qualifiers}{path}E") } else { format!("{function}{path}") }
    }
}

impl<'a> Parser<'a> {
    pub fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, start: &str) -> Option<()> {
        self.eat(start).then_some(())
    }

    pub fn take(&mut self, length: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(length)?;
        Some(taken)
    }

    pub fn take_while(&mut self, is_wanted: fn(char) -> bool) -> &'a str {
        self.take(self.rest.len() - self.rest.trim_start_matches(is_wanted).len()).unwrap_or_default()
    }

    pub fn digits(&mut self) -> &'a str {
        self.take_while(|letter| letter.is_ascii_digit())
    }

    pub fn is_at(&self, starts: &[&str]) -> bool {
        starts.iter().any(|start| self.rest.starts_with(start))
    }

    pub fn is_at_digit(&self) -> bool {
        self.rest.starts_with(|letter: char| letter.is_ascii_digit())
    }

    pub fn nested<R>(&mut self, parse: impl FnOnce(&mut Self) -> Option<R>) -> Option<R> {
        self.depth += 1;
        let parsed = (self.depth < DEEPEST).then(|| parse(self)).flatten();
        self.depth -= 1;
        parsed
    }

    /// Items up to `end`, which is dropped.
    pub fn until(&mut self, end: &str, item: fn(&mut Self) -> Option<String>) -> Option<String> {
        let mut items = String::new();
        while !self.eat(end) {
            items += &item(self)?;
        }
        Some(items)
    }

    fn remember(&mut self, name: &Name) {
        self.substitutions.push(Name { qualifiers: String::new(), ..name.clone() });
    }

    fn encoding(&mut self) -> Option<String> {
        if self.is_at(&["Th", "Tv"]) {
            let thunk =
                self.take(2)?.to_string() + self.take_while(|letter| matches!(letter, '0'..='9' | 'n' | '_'));
            return Some(thunk + &self.nested(Self::encoding)?);
        }
        let name = self.name()?;
        // `cpp_demangle` skips a return type after every template, though a constructor has none.
        let mut text = name.text() + if name.is_constructor_template { "v" } else { "" };
        while !self.rest.is_empty() && !self.is_at(&["E", ".", "Q"]) {
            text += &self.a_type()?;
        }
        self.constraint()?;
        Some(text)
    }

    fn constraint(&mut self) -> Option<()> {
        if self.eat("Q") { self.expression().map(drop) } else { Some(()) }
    }

    pub fn name(&mut self) -> Option<Name> {
        self.nested(|parser| {
            if parser.eat("N") {
                return parser.nested_name();
            } else if parser.eat("Z") {
                return parser.local_name();
            }
            let is_substituted = parser.is_at(&["S"]) && !parser.is_at(&["St"]);
            let mut name = if is_substituted {
                parser.substitution()?
            } else {
                Name::from(if parser.eat("St") { "St" } else { "" }.to_string() + &parser.unqualified_name()?)
            };
            if parser.is_at(&["I"]) {
                if !is_substituted {
                    parser.remember(&name);
                }
                name.path += &parser.template_arguments()?;
            }
            Some(name)
        })
    }

    fn local_name(&mut self) -> Option<Name> {
        let mut function = format!("Z{}E", self.encoding()?);
        self.expect("E")?;
        if self.rest.starts_with("d_")
            || self.rest.starts_with('d')
                && self.rest[1..].starts_with(|letter: char| letter.is_ascii_digit())
        {
            // A default argument's scope.
            function += &format!("{}{}{}", self.take(1)?, self.digits(), self.take(1)?);
        }
        let name = if self.eat("s") { Name::from("s".to_string()) } else { self.name()? };
        // A number tells apart the function's entities of one name.
        if self.eat("__") {
            self.digits();
            self.expect("_")?;
        } else if self.rest.starts_with('_')
            && self.rest[1..].starts_with(|letter: char| letter.is_ascii_digit())
        {
            self.take(2)?;
        }
        Some(Name { function: function + &name.function, ..name })
    }

    fn nested_name(&mut self) -> Option<Name> {
        // `H` marks a function with an explicit object parameter.
        self.eat("H");
        let qualifiers = self.take_while(|letter| "rVKRO".contains(letter)).to_string();
        let (mut name, mut was_constructor) = (Name::default(), false);
        loop {
            let is_constructor_template =
                std::mem::replace(&mut was_constructor, self.is_at(&["C"])) && self.is_at(&["I"]);
            if self.is_at(&["S"]) && !self.is_at(&["St"]) {
                name = self.substitution()?;
                continue;
            } else if self.eat("M") {
                continue;
            } else if self.is_at(&["I"]) {
                name.path += &self.template_arguments()?;
            } else if self.is_at(&["T"]) {
                name.path += &self.template_parameter()?;
            } else if self.is_at(&["Dt", "DT"]) {
                name.path += &self.decltype()?;
            } else {
                name.is_nested |= !name.path.is_empty();
                name.path += if self.eat("St") { "St" } else { "" };
                name.path += &self.unqualified_name()?;
            }
            if self.eat("E") {
                let is_nested = name.is_nested || !qualifiers.is_empty();
                return Some(Name { is_nested, qualifiers, is_constructor_template, ..name });
            }
            self.remember(&name);
        }
    }

    pub fn source_name(&mut self) -> Option<String> {
        let length = self.digits();
        Some(length.to_string() + self.take(length.parse().ok()?)?)
    }

    fn unqualified_name(&mut self) -> Option<String> {
        // These mark a constrained friend, and internal linkage.
        self.eat("F");
        self.eat("L");
        let mut text = if self.is_at_digit() {
            self.source_name()?
        } else if self.eat("Ul") {
            self.closure()?
        } else if self.eat("Ut") {
            format!("Ut{}{}", self.digits(), self.take(1)?)
        } else if self.is_at(&["CI"]) {
            self.take(3)?.to_string() + &self.a_type()?
        } else {
            self.operator()?
        };
        while self.eat("B") {
            text += &format!("B{}", self.source_name()?);
        }
        Some(text)
    }

    /// Or a constructor or a destructor.
    pub fn operator(&mut self) -> Option<String> {
        Some(match self.take(2)? {
            "cv" => format!("cv{}", self.a_type()?),
            "li" => format!("li{}", self.source_name()?),
            code if code.starts_with(|letter: char| letter.is_ascii_lowercase() || "CD".contains(letter)) => {
                code.into()
            }
            _ => return None,
        })
    }

    fn closure(&mut self) -> Option<String> {
        while self.is_at_parameter_declaration() {
            self.parameter_declaration()?;
        }
        self.constraint()?;
        let parameters =
            self.until("E", |parser| parser.a_type().filter(|_| parser.constraint().is_some()))?;
        Some(format!("Ul{parameters}E{}{}", self.digits(), self.take(1)?))
    }

    fn is_at_parameter_declaration(&self) -> bool {
        self.is_at(&["Ty", "Tk", "Tn", "Tt", "Tp"])
    }

    /// It leaves no text.
    fn parameter_declaration(&mut self) -> Option<String> {
        self.nested(|parser| match parser.take(2)? {
            "Ty" => Some(()),
            "Tk" => parser.name().map(drop),
            "Tn" => parser.a_type().map(drop),
            "Tt" => parser
                .until("E", |parser| parser.parameter_declaration().filter(|_| parser.constraint().is_some()))
                .map(drop),
            "Tp" => parser.parameter_declaration().map(drop),
            _ => None,
        })?;
        Some(String::new())
    }

    fn substitution(&mut self) -> Option<Name> {
        self.expect("S")?;
        if self.rest.starts_with(|letter: char| letter.is_ascii_lowercase()) {
            return Some(format!("S{}", self.take(1)?).into());
        }
        let number = self.take_while(|letter| letter.is_ascii_digit() || letter.is_ascii_uppercase());
        let index =
            if number.is_empty() { 0 } else { usize::from_str_radix(number, 36).ok()?.checked_add(1)? };
        self.expect("_")?;
        let name = self.substitutions.get(index)?.clone();
        self.written += name.function.len() + name.path.len();
        (self.written < LONGEST).then_some(name)
    }

    /// A constraint gives a parameter's level too, but only those of the innermost are seen outside one.
    pub fn template_parameter(&mut self) -> Option<String> {
        self.expect("T")?;
        if self.eat("L") {
            self.digits();
            self.expect("_")?;
        }
        let number = self.digits();
        self.eat("_").then(|| format!("T{number}_"))
    }

    pub fn template_arguments(&mut self) -> Option<String> {
        self.expect("I")?;
        let arguments =
            self.until("E", |parser| parser.template_argument().filter(|_| parser.constraint().is_some()))?;
        Some(format!("I{arguments}E"))
    }

    pub fn template_argument(&mut self) -> Option<String> {
        self.nested(|parser| {
            if parser.is_at_parameter_declaration() {
                parser.parameter_declaration()
            } else if parser.eat("J") {
                Some(format!("J{}E", parser.until("E", Self::template_argument)?))
            } else if parser.eat("X") {
                let expression = parser.expression()?;
                parser
                    .eat("E")
                    .then(|| if expression.is_empty() { ELLIPSIS.into() } else { format!("X{expression}E") })
            } else if parser.is_at(&["L"]) {
                parser.literal()
            } else {
                parser.a_type()
            }
        })
    }

    pub fn literal(&mut self) -> Option<String> {
        self.expect("L")?;
        let text = if self.eat("_Z") || self.eat("Z") {
            format!("_Z{}", self.nested(Self::encoding)?)
        } else {
            self.a_type()? + self.take_while(|letter| letter != 'E')
        };
        self.eat("E").then(|| format!("L{text}E"))
    }

    fn decltype(&mut self) -> Option<String> {
        self.take(2)?;
        self.expression()?;
        self.eat("E").then(|| "4auto".into())
    }

    pub fn a_type(&mut self) -> Option<String> {
        let builtin = ["Da", "Dc", "Dn", "Di", "Ds", "Du", "Dd", "De", "Df", "Dh"];
        if self.rest.starts_with(|letter: char| letter.is_ascii_lowercase() && !"ru".contains(letter)) {
            return self.take(1).map(String::from);
        } else if self.is_at(&builtin) {
            return self.take(2).map(String::from);
        } else if self.is_at(&["DF", "DB", "DU"]) {
            return Some(format!("{}{}{}", self.take(2)?, self.digits(), self.take(1)?));
        } else if self.eat("Dk") || self.eat("DK") {
            return self.name().map(|_| "Da".into());
        }
        let (is_substitution, known) = (self.is_at(&["S"]) && !self.is_at(&["St"]), self.rest);
        let name = self.nested(Self::compound_type)?;
        // A bare back reference is no new candidate for one.
        if !is_substitution || known[..known.len() - self.rest.len()].ends_with('E') {
            self.remember(&name);
        }
        Some(name.text())
    }

    fn compound_type(&mut self) -> Option<Name> {
        let qualifiers = self.take_while(|letter| "rVK".contains(letter));
        let text = if self.is_at(&["F", "Do", "DO", "Dx"]) {
            qualifiers.to_string() + &self.function_type()?
        } else if !qualifiers.is_empty() {
            qualifiers.to_string() + &self.a_type()?
        } else if self.is_at(&["P", "R", "O", "C", "G"]) {
            self.take(1)?.to_string() + &self.a_type()?
        } else if self.eat("Dp") {
            format!("Dp{}", self.a_type()?)
        } else if self.is_at(&["Dt", "DT"]) {
            self.decltype()?
        } else if self.is_at(&["A", "Dv"]) {
            let kind = self.take(if self.is_at(&["A"]) { 1 } else { 2 })?;
            let length = self.digits();
            if !self.is_at(&["_"]) {
                self.expression()?;
            }
            self.expect("_")?;
            format!("{kind}{length}_{}", self.a_type()?)
        } else if self.eat("M") {
            format!("M{}{}", self.a_type()?, self.a_type()?)
        } else if self.eat("u") {
            // A compiler's own trait, such as `__remove_cvref`.
            self.source_name()? + &if self.is_at(&["I"]) { self.template_arguments()? } else { String::new() }
        } else if self.eat("Ts") || self.eat("Tu") || self.eat("Te") || !self.is_at(&["T"]) {
            return self.name();
        } else {
            let mut name = Name::from(self.template_parameter()?);
            if self.is_at(&["I"]) {
                self.remember(&name);
                name.path += &self.template_arguments()?;
            }
            return Some(name);
        };
        Some(text.into())
    }

    fn function_type(&mut self) -> Option<String> {
        let mut text = String::from(if self.eat("Do") { "DoF" } else { "F" });
        if self.eat("DO") {
            self.until("E", Self::expression)?;
        }
        self.eat("Dx");
        self.expect("F")?;
        self.eat("Y");
        while !self.is_at(&["E", "RE", "OE"]) {
            text += &self.a_type()?;
        }
        Some(text + self.take(if self.is_at(&["E"]) { 1 } else { 2 })?)
    }
}
