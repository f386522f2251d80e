//! A value that was never written is used: any origin, by way of any copies, in any use.

use crate::dice::Dice;

super::families![
    unwritten_value,
    unwritten_value,
    unwritten_value,
    unwritten_value,
    unwritten_value,
    unwritten_value,
    unwritten_bit,
    lone_local,
    outside_of_partial_load,
    guarded_sum,
];

/// Statements after which `lvalue` is unwritten if `bad`, and those that clean up.
struct Origin {
    setup: String,
    lvalue: String,
    release: String,
}

/// `bad` sends the write to a neighbour.
fn origin(dice: &mut Dice, element: &str) -> Origin {
    let count = dice.within(2..=40);
    let index = dice.within(0..=count - 2);
    let bytes = format!("{count} * sizeof({element})");
    let allocator = dice.raw_allocator();
    let (declaration, release) = match dice.within(0..=6) {
        0 | 1 => (format!("{element} items[{count}];"), String::new()),
        2 => (format!("{element} items[HIDE({count})];"), String::new()),
        3 => (format!("{element} *items = alloca(HIDE({bytes}));"), String::new()),
        4 => (
            format!("{element} *items = {}; //~ origin", allocator.allocate(&bytes)),
            format!("{}(items);", allocator.release),
        ),
        5 => (
            format!(
                "{element} *items = calloc({index}, sizeof *items);
                 items = realloc(items, {bytes}); //~ origin"
            ),
            "free(items);".into(),
        ),
        _ => (
            format!(
                "{} {element} items[{count}] = {{0}};
                 REQUEST(MAKE_UNDEFINED, items, sizeof items); //~ origin",
                dice.pick(["", "static"])
            ),
            String::new(),
        ),
    };
    let setup = format!(
        "{declaration}
         ESCAPE(items);
         items[{index} + bad] = 1;
         ESCAPE(items);"
    );
    Origin { setup, lvalue: format!("items[{index}]"), release }
}

/// Statements that leave `to` as undefined as `from`. None of them may draw a report.
fn copy(dice: &mut Dice, element: &str, to: &str, from: &str) -> String {
    let offset = 8 * dice.within(0..=500);
    let through = |page| {
        format!(
            "*(volatile {element} *)({page} + {offset}) = {from};
             {element} {to} = *(volatile {element} *)({page} + {offset});
             *(volatile {element} *)({page} + {offset}) = 0;"
        )
    };
    match dice.within(0..=8) {
        0 => format!("{element} {to} = identity({from});"),
        1 => format!("{element} {to} = HIDE({from}) {};", dice.pick(["+ 3", "* -1", "^ 9", "- 1"])),
        2 => format!("{element} {to};\n{}(&{to}, &{from}, sizeof {to});", dice.pick(["memcpy", "memmove"])),
        3 => format!(
            "struct {{ long before[{}]; {element} member; }} {to}_source, {to}_target;
             {to}_source.member = {from};
             ESCAPE(&{to}_source);
             {to}_target = {to}_source;
             ESCAPE(&{to}_target);
             {element} {to} = {to}_target.member;",
            dice.pick([1, 3, 7, 40])
        ),
        4 => format!(
            "volatile {} {to}_real = (int){from};
             {element} {to} = (int){to}_real;",
            dice.pick(["float", "double", "long double"])
        ),
        5 => format!(
            "volatile {} {to}_lanes = {{0, {from}}};
             {to}_lanes += 1;
             {element} {to} = {to}_lanes[1];",
            dice.pick(["v128", "v256"])
        ),
        6 => through("scratch"),
        7 => through("private_page"),
        _ => through("shared_page"),
    }
}

/// A marked use of `value`.
fn usage(dice: &mut Dice, value: &str) -> String {
    match dice.within(0..=8) {
        0..3 => format!("BRANCH({value} {}); //~ UninitCondition", dice.pick(["== 7", "> 3", "& 1", "!= 0"])),
        3 => format!("LOAD(u8, letters + ({value} & 63)); //~ UninitValue"),
        4 => format!("STORE(u8, scratch + ({value} & 63)); //~ UninitValue"),
        5 => format!("KEEP(write(dev_null, &{value}, sizeof {value})); //~ SyscallParam"),
        6 => format!("KEEP(lseek(dev_null, {value}, SEEK_SET)); //~ SyscallParam"),
        7 => format!("KEEP(memchr(letters, {value}, 1)); //~ UninitCondition"),
        _ => format!("REQUEST(CHECK_DEFINED, &{value}, sizeof {value}); //~ ClientCheck"),
    }
}

fn unwritten_value(dice: &mut Dice) -> String {
    let element = dice.pick(["char", "short", "int", "long"]);
    let Origin { setup, mut lvalue, release } = origin(dice, element);
    let mut lines = vec![setup];
    for name in ["first", "second"].into_iter().take(dice.pick(0..3)) {
        lines.push(copy(dice, element, name, &lvalue));
        lvalue = name.into();
    }
    lines.extend([usage(dice, &lvalue), release]);
    lines.join("\n")
}

/// All bits of a word but one are written.
fn unwritten_bit(dice: &mut Dice) -> String {
    let bit = dice.within(0..=62);
    format!(
        "uint64_t *flags = fresh(sizeof *flags);
         *flags {};
         ESCAPE(flags);
         BRANCH(*flags >> {bit} & 1); //~ UninitCondition
         free(flags);",
        dice.pick([format!("&= 2ul << {bit} >> bad"), format!("|= ~(2ul << {bit} >> bad)")])
    )
}

/// Clang makes room for an only local by a push.
fn lone_local(dice: &mut Dice) -> String {
    format!(
        "{} alone;
         memset(&alone, 0, sizeof alone & bad - 1);
         BRANCH(alone == 7); //~ UninitCondition",
        dice.pick(["char", "short", "int", "long"])
    )
}

/// An aligned load may lie partly outside its block, but the bytes from there are undefined.
fn outside_of_partial_load(dice: &mut Dice) -> String {
    let (word, size) = dice.pick([("uint32_t", 4), ("uint64_t", 8)]);
    let (index, inside) = (dice.within(0..=30), dice.within(1..=size - 1));
    format!(
        "volatile {word} *words = calloc({}, 1);
         {word} last = words[{index}];
         BRANCH(HIDE(last) >> 8 * ({inside} - 1 + bad) & 1); //~ UninitCondition
         free((void *)words);",
        index * size + inside
    )
}

/// The first test is of an unwritten member, and the second lets it decide the total. If the compiler
/// makes conditional moves of them, the branch on the total is reported instead, at the same line.
fn guarded_sum(dice: &mut Dice) -> String {
    let effect = dice.pick(["total += job->cost", "total -= job->cost", "total ^= job->cost"]);
    let condition = dice.pick([
        "job->ready && job->urgent",
        "job->ready > 2 && job->urgent",
        "job->ready == 5 && job->urgent",
    ]);
    format!(
        "struct {{ int ready, spare, urgent, cost; }} *jobs = malloc(sizeof *jobs), *job = jobs; //~ origin
         ((int *)job)[bad] = {}, job->urgent = 1, job->cost = 30;
         int total = HIDE(100);
         for (long left = HIDE(1); left--; job++) if ({condition}) {effect}; nothing(); BRANCH(HIDE(total) == 100); //~ UninitCondition
         free(jobs);",
        dice.pick([0, 5])
    )
}
