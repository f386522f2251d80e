//! Rust's references, slices, tuples and enums, and the types of its standard library.

use loader::{Kind, Member, Type, Variant, Variants};

use super::{Extent, Field, Guard, Layout, Spelling, Style, Target, find, template};

pub(super) fn layout(of_type: Type) -> Option<Layout> {
    let is_raw = of_type.own_name().is_none_or(|name| name.starts_with('*'));
    if of_type.kind() == Kind::Pointer {
        let (style, extent) =
            if is_raw { (Style::RustPointer, Extent::Unknown) } else { (Style::Automatic, Extent::One) };
        return Some(Target { at: 0, header: 0, of_type: of_type.pointee()?, style, extent }.into());
    }
    if let Some(variants) = of_type.variants() {
        return Some(
            variants
                .all
                .iter()
                .filter_map(|variant| variant_field(of_type, variants, variant))
                .collect::<Vec<_>>()
                .into(),
        );
    }
    if let [data, length] = of_type.members()
        && (data.name, length.name) == (Some("data_ptr"), Some("length"))
    {
        return Target::new(data, Style::Indexed, Extent::Length(length.offset())).map(Layout::from);
    }
    if of_type.is_standard() {
        return standard(of_type);
    }
    // The fields of tuples are `__0`, `__1` and so on.
    let numbered =
        |name: &'static str| name.strip_prefix("__").filter(|number| number.parse::<u32>().is_ok());
    let field = |member: &Member| {
        Field::of(&Member { name: member.name.map(|name| numbered(name).unwrap_or(name)), ..member.clone() })
    };
    Some(Layout { fields: of_type.members().iter().map(field).collect(), ..Layout::plain(of_type) })
}

fn variant_field(of_type: Type, variants: &Variants, variant: &Variant) -> Option<Field> {
    let others = || variants.all.iter().filter_map(|other| other.tag).collect();
    let guard = variants.tag.as_ref().map(|tag| Guard {
        tag: tag.bits.clone(),
        values: variant.tag.map_or_else(others, |value| vec![value]),
        is_among: variant.tag.is_some(),
    });
    let Member { name, of_type: contents, .. } = variant.contents;
    let field = match (name?, contents.members()) {
        (_, []) => return None,
        ("Some" | "Ok", [value]) if of_type.is_standard() => Field::new(Spelling::Suffix("unwrap()"), value),
        (name, members) => {
            // The tag is none of the variant's.
            let end = members.iter().map(|member| member.bits.end).max()?;
            Field { bits: 0..end, ..Field::new(Spelling::Variant(name), &variant.contents) }
        }
    };
    Some(Field { guard, ..field })
}

fn standard(of_type: Type) -> Option<Layout> {
    let argument = of_type.arguments().first().copied();
    let whole = |spelling| {
        let of_type = argument?;
        Some(vec![Field { spelling, of_type, bits: 0..8 * of_type.size()?, guard: None }].into())
    };
    let wrapper = |spelling, name| Some(vec![Field::new(spelling, &find(of_type, &[name])?)].into());
    let pointer = || of_type.nested_members().find(|member| member.of_type.is_pointer());
    match template(of_type)? {
        "MaybeUninit" | "ManuallyDrop" | "MaybeDangling" | "UnsafeCell" | "Pin" => whole(Spelling::Same),
        "Cell" => whole(Spelling::Suffix("get()")),
        "Wrapping" => whole(Spelling::Member("0")),
        "RefCell" => wrapper(Spelling::Suffix("borrow()"), "value"),
        "Mutex" => wrapper(Spelling::Suffix("lock().unwrap()"), "data"),
        "NonNull" => wrapper(Spelling::Suffix("as_ptr()"), "pointer"),
        "String" => wrapper(Spelling::Suffix("as_bytes()"), "vec"),
        "Vec" => Some(
            Target { of_type: argument?, ..Target::new(&pointer()?, Style::Indexed, Extent::Block)? }.into(),
        ),
        "Rc" | "Arc" => {
            let counted = Target::new(&pointer()?, Style::Automatic, Extent::One)?;
            let value = find(counted.of_type, &["value", "data"])?;
            Some(Target { header: value.offset(), of_type: value.of_type, ..counted }.into())
        }
        _ => None,
    }
}
