//! Writes one function of `long bad` that strays from a variable, or uses a dead one, if that is 1.
//!
//! In the templates, `#` is the case's number, `TYPE` an element's type, and `AT(pointer, index)` the access.

use crate::dice::Dice;

pub struct Bug {
    pub kind: &'static str,
    pub source: String,
    pub starts_threads: bool,
}

/// Each with the part of an element that is accessed.
const ELEMENTS: [(&str, &str); 8] = [
    ("char", ""),
    ("char", ""),
    ("short", ""),
    ("int", ""),
    ("long", ""),
    ("double", ""),
    ("small", ".kind"),
    ("large", ".id"),
];

/// Ways from `subject#` to an access of its element `index`.
const ROUTES: [&str; 14] = [
    "AT(subject#, index);",
    "AT(subject#, index);",
    "AT(subject#, index);",
    "TYPE *pointer = subject#; AT(pointer, index);",
    "TYPE *pointer = subject# + index; AT(pointer, 0);",
    "access#(subject#, index);",
    "access#(&subject#[1], index - 1);",
    "access#(same(subject#), index);",
    "access#(seventh(1, 2, 3, 4, 5, 6, subject#), index);",
    "void *pointer; give(&pointer, subject#); access#(pointer, index);",
    "kept = subject#; access#(kept, index);",
    "holder one = {1, subject#, 2}, other = one; access#(other.pointer, index);",
    "holder one = {1, subject#, 2}, *other = (holder *)malloc(sizeof one); memcpy(other, &one, sizeof one);
     access#(other->pointer, index); free(other);",
    "on_thread(access#, subject#, index);",
];

/// Ways over the elements up to `index`.
const SWEEPS: [&str; 4] = [
    "for (long at = 0; at <= index; at++) AT(subject#, at);",
    "for (TYPE *at = subject#; at <= subject# + index; at++) AT(at, 0);",
    "memset(subject#, 77, (index + 1) * sizeof(TYPE));",
    "TYPE copy[64]; memcpy(copy, subject#, (index + 1) * sizeof(TYPE)); show(copy);",
];

pub fn generate(dice: &mut Dice, number: u64) -> Bug {
    let ((element, part), count) = (dice.pick(ELEMENTS), dice.within(2..=40));
    let kind =
        ["stack", "global", "stack", "scope", "stack", "global", "return", "alloca"][number as usize % 8];
    let (outside, body) = match kind {
        "scope" => (String::new(), after_scope(dice)),
        "return" => after_return(dice),
        _ => overrun(dice, kind),
    };
    let access = match dice.one_in(2) {
        true => format!("((pointer)[index]{part} = 77)"),
        false => format!("(sink = (pointer)[index]{part})"),
    };
    let source = format!("#undef AT\n#define AT(pointer, index) {access}\n")
        + &format!(
        "APART void access#(void *given, long index) {{ TYPE *pointer = (TYPE *)given; AT(pointer, index); }}
         {outside}
         APART void case#(long bad) {{
             {body}
         }}\n"
    )
        .replace('#', &number.to_string())
        .replace("TYPE", element)
        .replace("COUNT", &count.to_string())
        .replace("; ", ";\n");
    Bug { kind, starts_threads: body.contains("on_thread"), source }
}

fn overrun(dice: &mut Dice, kind: &str) -> (String, String) {
    let (stray, is_under) = (dice.pick([1, 1, 1, 2, 3]), dice.one_in(4));
    let index = if is_under { format!("-bad * {stray}") } else { format!("COUNT - 1 + bad * {stray}") };
    let route = if !is_under && dice.one_in(3) { dice.pick(SWEEPS) } else { dice.pick(ROUTES) };
    let neighbours = |subject: &str| format!("TYPE before#[{}]; {subject} TYPE after#[5];", 3 + stray);
    let fixed = neighbours("TYPE subject#[COUNT];");
    let (outside, inside) = match (kind, dice.within(0..=3)) {
        ("global", 0) => (String::new(), fixed.replace("TYPE", "static TYPE")),
        ("global", 1) => (fixed.replace("TYPE", "static TYPE"), String::new()),
        ("global", _) => (fixed, String::new()),
        ("stack", _) => (String::new(), fixed),
        (_, 0 | 1) => (String::new(), neighbours("volatile long count = COUNT; TYPE subject#[count];")),
        _ => {
            let block = "volatile long count = COUNT; TYPE *subject# = (TYPE *)alloca(count * sizeof(TYPE));";
            (String::new(), neighbours(block))
        }
    };
    let body = format!(
        "long index = {index}; {inside} show(before#); show(after#); memset(subject#, 0, COUNT * sizeof(TYPE));
         show(subject#); {route} show(subject#);"
    );
    (outside, body)
}

const LATE_USES: [&str; 3] = [
    "AT(pointer, COUNT - 1);",
    "access#(pointer, 0);",
    "TYPE copy; memcpy(&copy, pointer, sizeof copy + 0 * bad); show(&copy);",
];

fn after_scope(dice: &mut Dice) -> String {
    let block = dice.pick(["", "if (sink >= 0 || sink < 0)", "for (int round = 0; round < 2; round++)"]);
    format!(
        "TYPE lasting[COUNT], *pointer = lasting, *both[2] = {{lasting, lasting}}; memset(lasting, 0, sizeof lasting);
         {block} {{
             TYPE subject#[COUNT]; memset(subject#, 0, sizeof subject#); both[1] = subject#; show(both);
         }}
         pointer = both[bad]; {} show(lasting);",
        dice.pick(LATE_USES)
    )
}

fn after_return(dice: &mut Dice) -> (String, String) {
    let (escape, fetch) = dice.pick([
        ("return same(subject#);", "make#(NULL)"),
        ("*out = subject#; return NULL;", "(make#(&out), out)"),
        ("kept = subject#; return NULL;", "(make#(NULL), kept)"),
    ]);
    let (room, late_use) = (dice.pick([1, 64, 1200]), dice.pick(LATE_USES));
    let outside = format!(
        "APART void *make#(void **out) {{ TYPE subject#[COUNT]; memset(subject#, 0, sizeof subject#); show(subject#); {escape} }}
         APART void overlay#(TYPE *pointer, long bad) {{ char room[{room}]; memset(room, 0, sizeof room); show(room); {late_use} show(room); }}"
    );
    let body = format!(
        "TYPE lasting[COUNT]; memset(lasting, 0, sizeof lasting); void *out, *both[2] = {{lasting, {fetch}}}; show(both);
         overlay#((TYPE *)both[bad], bad); show(lasting);"
    );
    (outside, body)
}
