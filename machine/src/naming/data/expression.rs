//! Builds names as C, C++ or Rust would write them.

use std::fmt::Display;

use loader::Variable;

#[derive(Clone)]
pub struct Expression {
    text: String,
    /// Set if this stands for what `text` points to.
    through: Option<Style>,
    /// The last member that it selects.
    pub member: Option<&'static str>,
    /// It is the `this` of a lambda, whose members are the captured variables.
    is_closure: bool,
}

/// How source code gets from a pointer or a container to what it leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// `*p`, `p->member`, `p[1]`
    Pointer,
    /// `r`, `r.member`
    Reference,
    /// Rust's references and boxes: `*r`, `r.member`
    Automatic,
    /// `*p`, `(*p).member`, `*p.add(1)`
    RustPointer,
    /// `v[0]`
    Indexed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    Member(&'static str),
    /// A base class or an anonymous member, which has no name of its own.
    Anonymous,
    /// The contents of a wrapper, which go by the wrapper's name.
    Same,
    /// A call that gives the contents, such as `.value()`.
    Suffix(&'static str),
    /// `std::get<N>(x)`
    Get(u64),
    /// `(x as Variant)`
    Variant(&'static str),
}

impl From<String> for Expression {
    fn from(text: String) -> Self {
        Self { text, through: None, member: None, is_closure: false }
    }
}

impl Display for Expression {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let star = if matches!(self.through, None | Some(Style::Reference)) { "" } else { "*" };
        write!(out, "{star}{}", self.text)
    }
}

impl Expression {
    pub fn variable(variable: &Variable) -> Self {
        let is_unnamed = || variable.of_type.pointee().is_some_and(|class| class.own_name().is_none());
        // A closure of Rust's that captures only `point.y` calls it `point__y`.
        let is_capture =
            variable.name.contains("__") && !variable.name.starts_with('_') && variable.of_type.is_rust();
        let name = if is_capture { variable.name.replace("__", ".") } else { variable.name.into() };
        Self { is_closure: variable.name == "this" && is_unnamed(), ..name.into() }
    }

    /// In a form that `.` or `[` can follow.
    pub fn operand(&self) -> String {
        match self.through {
            Some(Style::Pointer | Style::RustPointer) => format!("(*{})", self.text),
            _ => self.text.clone(),
        }
    }

    /// Calls a method, or selects a member, whose name starts `suffix`.
    pub fn select(&self, suffix: &str) -> String {
        match self.through {
            Some(Style::Pointer) if self.is_closure => suffix.into(),
            Some(Style::Pointer) => format!("{}->{suffix}", self.text),
            _ => format!("{}.{suffix}", self.operand()),
        }
    }

    pub fn field(&self, spelling: Spelling) -> Self {
        let text = match spelling {
            Spelling::Member(name) => return Self { member: Some(name), ..self.select(name).into() },
            Spelling::Anonymous | Spelling::Same => return self.clone(),
            Spelling::Suffix(call) => self.select(call),
            Spelling::Get(index) => format!("std::get<{index}>({self})"),
            Spelling::Variant(name) => format!("({self} as {name})"),
        };
        Self { member: self.member, ..text.into() }
    }

    pub fn index(&self, index: impl Display) -> Self {
        let array =
            if self.through == Some(Style::Pointer) { format!("{}[0]", self.text) } else { self.operand() };
        Self { member: self.member, ..format!("{array}[{index}]").into() }
    }

    pub fn target(&self, style: Style, index: Option<i64>) -> Self {
        let pointer = match (style, index) {
            (Style::RustPointer, Some(index)) if index < 0 => {
                self.select(&format!("sub({})", index.unsigned_abs()))
            }
            (Style::RustPointer, Some(index)) => self.select(&format!("add({index})")),
            (Style::Indexed, _) | (_, Some(_)) => {
                return Self { member: None, ..self.index(index.unwrap_or(0)) };
            }
            _ => self.operand(),
        };
        Self { through: Some(style), is_closure: self.is_closure && self.through.is_none(), ..pointer.into() }
    }
}
