//! Build tools that drive Valgrind, run unmodified with shadowemu in its place.

use crate::workspace::{SHADOWEMU, Workspace, assert_holds};

crate::trials! {
    ctest_counts_the_same_defects_as_with_valgrind needs ["cmake", "ctest", "make", "valgrind"],
    meson_fails_only_the_buggy_test needs ["meson", "ninja"],
}

fn project() -> Workspace {
    let workspace = Workspace::with_program("buggy");
    workspace.write("sound.c", "int main(void) { return 0; }\n");
    workspace
}

fn ctest_counts_the_same_defects_as_with_valgrind() {
    let workspace = project();
    let lists = "cmake_minimum_required(VERSION 3.16)\nproject(sample C)\ninclude(CTest)\n\
                 foreach(name buggy sound)\n add_executable(${name} ${name}.c)\n add_test(${name} ${name})\nendforeach()\n";
    workspace.write("CMakeLists.txt", lists);
    let defects = |checker: &str| {
        let checker = format!("-DMEMORYCHECK_COMMAND={checker}");
        workspace.run("cmake", ["-S.", "-Bbuild", "-DCMAKE_BUILD_TYPE=Debug", &checker]).assert_status("0");
        workspace.run("cmake", ["--build", "build"]).assert_status("0");
        let printed = workspace.run("sh", ["-c", "cd build && ctest -T memcheck"]).stdout;
        printed.split_once("Memory checking results:").unwrap_or_else(|| panic!("{printed}")).1.to_owned()
    };
    let ours = defects(workspace.valgrind_link().to_str().unwrap());
    assert_holds(&ours, "Memory Leak - 1");
    assert_eq!(ours, defects(workspace.run("sh", ["-c", "command -v valgrind"]).stdout.trim()));
}

fn meson_fails_only_the_buggy_test() {
    let workspace = project();
    let build = "project('sample', 'c')\nforeach name : ['buggy', 'sound']\n  test(name, executable(name, name + '.c'))\nendforeach\n";
    workspace.write("meson.build", build);
    workspace.run("meson", ["setup", "build"]).assert_status("0");
    let outcome =
        workspace.run("meson", ["test", "-C", "build", &format!("--wrapper={SHADOWEMU} --error-exitcode=1")]);
    assert_holds(&outcome.assert_status("1").stdout, "buggy *FAIL");
    assert_holds(&outcome.stdout, "sound *OK");
}
