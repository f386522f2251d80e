//! The symbols are those that g++ 16 and clang 19 give to C++20.

use loader::demangle;

#[test]
fn constraints_and_declared_parameters_are_left_out() {
    for (symbol, name) in [
        ("_Z5twiceITkSt8integraliET_S0_", "int twice<int>(int)"),
        ("_Z5twiceITkSt8integraliET_S0_.isra.0", "int twice<int>(int) [clone .isra.0]"),
        ("_Z11abbreviatedITkSt8integraliJdEEDaT_DpT0_", "auto abbreviated<int, double>(int, double)"),
        (
            "_Z8trailingIdET_S0_Qaa14floating_pointIS0_ErQS0__Xplfp_fp_Xmlfp_fp_RSt7same_asIS0_EE",
            "double trailing<double>(double)",
        ),
        ("_ZN1SIiEFeqES0_S0_QLb1E", "S<int>::operator==(S<int>, S<int>)"),
        (
            "_ZZ4mainENKUlTyT_T0_E_clIidEEDaS_S0_QLb1E",
            "auto main::{lambda(auto:1, auto:2)#1}::operator()<int, double>(int, double) const",
        ),
    ] {
        assert_eq!(demangle(symbol).as_deref(), Some(name));
    }
}

#[test]
fn types_from_within_a_constraint_are_found_again() {
    let symbol = "_ZNKSt6ranges13__cust_access6_BeginclITkNS_8__detail22__maybe_borrowed_rangeERNS_9iota_viewIiiEEQoooo10is_array_vINSt16remove_referenceIT_E4typeEE14__member_beginIS8_E11__adl_beginIS8_EEEDaOS8_";
    let name = "auto std::ranges::__cust_access::_Begin::operator()<std::ranges::iota_view<int, int>&>(std::ranges::iota_view<int, int>&) const";
    assert_eq!(demangle(symbol).as_deref(), Some(name));
}

#[test]
fn a_constructor_template_keeps_its_first_parameter() {
    assert_eq!(
        demangle("_ZNSt4pairIiiEC2IlcEEOT_OT0_").as_deref(),
        Some("std::pair<int, int>::pair<long, char>(long&&, char&&)")
    );
}

#[test]
fn damaged_symbols_are_survived() {
    let intact = "_ZNSt6ranges8ref_viewISt6vectorIiSaIiEEEC2ITkNS_8__detail16__different_fromINS0_IT_EEEERS3_Qaa14convertible_toITL0__RS8_ErqXcl6_S_funcl7declvalISC_EEEEEEOS8_";
    assert!(demangle(intact).is_some());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut symbol = intact.to_string();
        for _ in 0..random.usize(1..4) {
            let (at, from) = (random.usize(2..symbol.len()), random.usize(..intact.len() - 3));
            symbol.replace_range(at..=at, &intact[from..from + random.usize(..3)]);
        }
        demangle(&symbol);
    }
    assert_eq!(demangle(&format!("_Z1fITy{}", "P".repeat(100_000))), None);
}
