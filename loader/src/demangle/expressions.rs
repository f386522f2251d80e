//! Steps over the expressions in a mangled C++ name, noting the types in them.

use super::simplify::Parser;

const UNARY: [&str; 17] =
    ["ps", "ng", "ad", "de", "co", "nt", "pp", "mm", "te", "sz", "az", "nx", "tw", "sZ", "dl", "da", "aw"];

impl Parser<'_> {
    /// The text is empty unless the expression is simple enough to be worth showing.
    pub fn expression(&mut self) -> Option<String> {
        self.nested(|parser| {
            if parser.is_at(&["L"]) {
                parser.literal()
            } else if parser.is_at(&["T"]) {
                let parameter = parser.template_parameter()?;
                parser.optional_arguments().map(|()| parameter)
            } else if parser.is_at(&["sp", "adL"]) {
                let (code, operand) = (parser.take(2)?, parser.expression()?);
                Some(if operand.is_empty() { operand } else { format!("{code}{operand}") })
            } else {
                parser.operation().map(|()| String::new())
            }
        })
    }

    fn expressions(&mut self, count: usize) -> Option<()> {
        (0..count).try_for_each(|_| self.expression().map(drop))
    }

    fn list(&mut self, end: &str) -> Option<()> {
        self.until(end, Self::expression).map(drop)
    }

    fn operation(&mut self) -> Option<()> {
        self.eat("gs");
        if self.is_at_digit() || self.is_at(&["on", "dn"]) {
            return self.base_name();
        }
        match self.take(2)? {
            "fp" => self.function_parameter(),
            "fL" if self.is_at_digit() => {
                self.digits();
                self.expect("p").and_then(|()| self.function_parameter())
            }
            "fl" | "fr" => self.operator().and_then(|_| self.expressions(1)),
            "fL" | "fR" => self.operator().and_then(|_| self.expressions(2)),
            "sr" => self.scope().and_then(|()| self.base_name()),
            "cl" | "cp" | "il" => self.list("E"),
            "tl" => self.a_type().and_then(|_| self.list("E")),
            "cv" => {
                self.a_type().and_then(|_| if self.eat("_") { self.list("E") } else { self.expressions(1) })
            }
            "dc" | "sc" | "cc" | "rc" => self.a_type().and_then(|_| self.expressions(1)),
            "ti" | "st" | "at" => self.a_type().map(drop),
            "nw" | "na" => self.new_expression(),
            "sP" => self.until("E", Self::template_argument).map(drop),
            "di" => self.source_name().and_then(|_| self.expressions(1)),
            "rq" => self.until("E", Self::requirement).map(drop),
            "rQ" => self.until("_", Self::a_type).and_then(|_| self.until("E", Self::requirement)).map(drop),
            "tr" => Some(()),
            "qu" | "dX" => self.expressions(3),
            code if code.starts_with('u') => self.builtin(code),
            code if UNARY.contains(&code) => {
                // It marks the prefix form of `++` and `--`.
                self.eat("_");
                self.expressions(1)
            }
            code => {
                code.starts_with(|letter: char| letter.is_ascii_lowercase()).then(|| self.expressions(2))?
            }
        }
    }

    fn function_parameter(&mut self) -> Option<()> {
        self.take_while(|letter| "rVK".contains(letter));
        self.digits();
        (self.eat("_") || self.eat("T")).then_some(())
    }

    fn new_expression(&mut self) -> Option<()> {
        self.list("_")?;
        self.a_type()?;
        match self.eat("pi") {
            false if self.is_at(&["il"]) => self.expressions(1),
            _ => self.list("E"),
        }
    }

    /// A call such as `__is_same(T, U)`. `start` holds the first digit of its name's length.
    fn builtin(&mut self, start: &str) -> Option<()> {
        let length = format!("{}{}", &start[1..], self.digits()).parse().ok()?;
        self.take(length)?;
        self.until("E", Self::template_argument).map(drop)
    }

    fn requirement(&mut self) -> Option<String> {
        match self.take(1)? {
            "T" => self.a_type(),
            "Q" => self.expression(),
            "X" => {
                self.expression()?;
                self.eat("N");
                if self.eat("R") { self.name().map(|_| String::new()) } else { Some(String::new()) }
            }
            _ => None,
        }
    }

    fn optional_arguments(&mut self) -> Option<()> {
        if self.is_at(&["I"]) { self.template_arguments().map(drop) } else { Some(()) }
    }

    /// What precedes the last `::` of an unresolved name.
    fn scope(&mut self) -> Option<()> {
        let level = |parser: &mut Self| parser.base_name().map(|()| String::new());
        if self.has_typed_scopes || !self.is_at(&["N"]) && !self.is_at_digit() {
            return self.a_type().map(drop);
        }
        if self.eat("N") {
            // The ABI allows only a template's parameter or a `decltype` here, though a back reference may be one.
            self.a_type().filter(|first| first.starts_with('T') || first == "4auto")?;
        }
        self.until("E", level).map(drop)
    }

    fn base_name(&mut self) -> Option<()> {
        if self.eat("dn") && !self.is_at_digit() {
            return self.a_type().map(drop);
        }
        self.eat("on");
        if self.is_at_digit() { self.source_name() } else { self.operator() }?;
        self.optional_arguments()
    }
}
