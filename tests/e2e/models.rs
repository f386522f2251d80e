//! What `--cpu` advertises.

use crate::workspace::Workspace;

crate::trials! {
    each_model_advertises_its_level,
    an_unknown_model_is_refused,
}

fn each_model_advertises_its_level() {
    let workspace = Workspace::with_program("features");
    let extensions = "avx512vbmi avx512vbmi2 avx512vnni avx512ifma avx512bitalg avx512vpopcntdq avx512bf16 \
                      avxvnni gfni vaes vpclmulqdq sha sse4a";
    for (option, expected) in [
        ("--cpu=x86-64", "x86-64 0 0"),
        ("--cpu=x86-64-v2", "x86-64 x86-64-v2 0 0"),
        ("", "x86-64 x86-64-v2 x86-64-v3 0x7 832"),
        ("--cpu=x86-64-v4", "x86-64 x86-64-v2 x86-64-v3 x86-64-v4 0xe7 2688"),
        ("--cpu=max", &format!("x86-64 x86-64-v2 x86-64-v3 x86-64-v4 {extensions} 0xe7 2688")),
    ] {
        let outcome = workspace.check(&format!("-q {option} ./features"));
        assert_eq!(outcome.assert_status("0").assert_silent().stdout.trim_end(), expected);
    }
}

fn an_unknown_model_is_refused() {
    Workspace::new().check("--cpu=pentium true").assert_status("1").assert_says("x86-64-v4, max");
}
