//! The types of C++'s standard library. Names that start `_M_` are libstdc++'s, and the others libc++'s.

use loader::{Member, Type};

use super::nodes::{self, Nodes, Shape};
use super::{Extent, Field, Guard, Layout, Spelling, Style, Target, find, template};

pub(super) fn layout(of_type: Type) -> Option<Layout> {
    let name = template(of_type).filter(|_| of_type.is_standard())?;
    let wrapper = |spelling, names: &[&str]| Some(vec![Field::new(spelling, &find(of_type, names)?)].into());
    let pointer = |names: &[&str], style, extent| {
        let mut members =
            of_type.nested_members().filter(|member| member.name.is_some_and(|name| names.contains(&name)));
        // A deleter can be a pointer too, but to a function.
        let data = members.find(|member| member.of_type.pointee().and_then(Type::size).is_some())?;
        Target::new(&data, style, extent).map(Layout::from)
    };
    let length = |name| Some(Extent::Length(find(of_type, &[name])?.offset()));
    let nodes = |shape, offset| {
        Some(Layout { nodes: Some(Nodes::new(of_type, name, shape, offset)?), ..Layout::default() })
    };
    let offset = |name| Some(find(of_type, &[name])?.offset());
    match name {
        "pair" => Some(
            of_type
                .members()
                .iter()
                .filter(|member| member.name.is_some())
                .map(Field::of)
                .collect::<Vec<_>>()
                .into(),
        ),
        "array" => wrapper(Spelling::Same, &["_M_elems", "__elems_"]),
        "atomic" => wrapper(Spelling::Same, &["_M_i", "_M_p", "__a_value"]),
        "optional" => wrapper(Spelling::Suffix("value()"), &["_M_value", "__val_"]),
        "tuple" => Some(tuple_fields(of_type).into()),
        "variant" => variant_fields(of_type).map(Layout::from),
        "vector" if of_type.own_name()?.starts_with("vector<bool,") => None,
        "vector" => pointer(&["_M_start", "__begin_"], Style::Indexed, Extent::Block),
        "valarray" => pointer(&["_M_data", "__begin_"], Style::Indexed, Extent::Block),
        // Clang only declares it.
        "basic_string" if of_type.is_gnu_string() => Some(
            Target {
                at: 0,
                header: 0,
                of_type: of_type.character()?,
                style: Style::Indexed,
                extent: Extent::Block,
            }
            .into(),
        ),
        "basic_string" => pointer(&["_M_p"], Style::Indexed, Extent::Block),
        "basic_string_view" => pointer(&["_M_str"], Style::Indexed, length("_M_len")?),
        "span" => pointer(&["_M_ptr"], Style::Indexed, length("_M_extent_value")?),
        "unique_ptr" | "shared_ptr" | "__shared_ptr" => {
            let names = ["_M_head_impl", "_M_ptr", "__value_", "__ptr_"];
            match of_type.arguments().first().and_then(|argument| argument.array()) {
                Some(_) => pointer(&names, Style::Indexed, Extent::Block),
                None => pointer(&names, Style::Pointer, Extent::One),
            }
        }
        "__normal_iterator" | "__wrap_iter" => {
            pointer(&["_M_current", "__i", "__i_"], Style::Pointer, Extent::One)
        }
        "_Deque_iterator" => pointer(&["_M_cur"], Style::Pointer, Extent::One),
        "_Rb_tree_iterator" | "_Rb_tree_const_iterator" => node_iterator(of_type, Shape::Tree),
        "_List_iterator" | "_List_const_iterator" => node_iterator(of_type, Shape::Ring),
        "_Node_iterator" | "_Node_const_iterator" | "_Fwd_list_iterator" | "_Fwd_list_const_iterator" => {
            node_iterator(of_type, Shape::Chain)
        }
        "map" | "multimap" | "set" | "multiset" => nodes(Shape::Tree, offset("_M_header")?),
        "unordered_map" | "unordered_multimap" | "unordered_set" | "unordered_multiset" => {
            nodes(Shape::Chain, offset("_M_before_begin")?)
        }
        "forward_list" => nodes(Shape::Chain, offset("_M_head")?),
        "list" => nodes(Shape::Ring, offset("_M_node")?),
        "deque" => nodes(Shape::Deque, offset("_M_start")?),
        _ => None,
    }
}

fn node_iterator(iterator: Type, shape: Shape) -> Option<Layout> {
    let of_type = *iterator.arguments().first()?;
    let header = nodes::aligned(shape.links(), of_type)?;
    Some(Target { at: 0, header, of_type, style: Style::Pointer, extent: Extent::One }.into())
}

/// Each element is the one member of a base class, `_Head_base<INDEX, ...>`, within a chain of bases.
fn tuple_fields(tuple: Type) -> Vec<Field> {
    const LONGEST: usize = 64;
    let base = |outer: &Member, name: &str| {
        let mut bases = outer.of_type.members().iter().filter(|member| member.name.is_none());
        let inner = bases.find(|base| template(base.of_type) == Some(name))?;
        Some(Member {
            bits: outer.bits.start + inner.bits.start..outer.bits.start + inner.bits.end,
            ..*inner
        })
    };
    let whole = Member { name: None, of_type: tuple, bits: 0..0 };
    let chain = std::iter::successors(base(&whole, "_Tuple_impl"), |outer| base(outer, "_Tuple_impl"));
    let element = |(link, index)| {
        let head = base(&link, "_Head_base")?;
        let value = head.of_type.members().iter().find(|member| member.name == Some("_M_head_impl"))?;
        let bits = head.bits.start + value.bits.start..head.bits.start + value.bits.end;
        Some(Field { bits, ..Field::new(Spelling::Get(index), value) })
    };
    chain.take(LONGEST).zip(0..).filter_map(element).collect()
}

fn variant_fields(variant: Type) -> Option<Vec<Field>> {
    let (storage, tag) = (find(variant, &["_M_u"])?, find(variant, &["_M_index"])?);
    let field = |(&of_type, index): (&Type, u64)| {
        let guard = Some(Guard { tag: tag.bits.clone(), values: vec![index], is_among: true });
        let bits = storage.bits.start..storage.bits.start + 8 * of_type.size()?;
        Some(Field { spelling: Spelling::Get(index), of_type, bits, guard })
    };
    Some(variant.arguments().iter().zip(0..).filter_map(field).collect())
}
