//! Recognises the sanitizers that cannot run in the guest's window.

use loader::Object;

/// The function that starts each runtime, and its `-fsanitize=` name. AddressSanitizer's runtime
/// contains LeakSanitizer's, so it comes first.
const RUNTIMES: [(&str, &str); 5] = [
    ("__asan_init", "address"),
    ("__tsan_init", "thread"),
    ("__msan_init", "memory"),
    ("__hwasan_init", "hwaddress"),
    ("__lsan_init", "leak"),
];
/// Every real runtime has this, and a program's own stubs do not.
const COMMON: &str = "__sanitizer_set_report_path";

#[derive(Debug, thiserror::Error)]
#[error(
    "the program was built with -fsanitize={0}, whose shadow memory needs the addresses that shadowemu's \
     has; check a build without that option"
)]
pub struct Sanitized(&'static str);

impl Sanitized {
    /// As for any other program that cannot be run.
    pub const EXIT_STATUS: u8 = 126;

    pub(crate) fn find(object: &Object) -> Option<Sanitized> {
        let defines = |name| object.symbols().any(|symbol| symbol.is_named(name));
        // Stripping leaves GCC's static runtime without symbols, and it gives up before it maps anything.
        let has_text = |text: &[u8]| {
            object.section(".rodata").is_some_and(|data| memchr::memmem::find(data, text).is_some())
        };
        if object.section(".preinit_array").is_some() && has_text(b"ASan cannot proceed correctly") {
            return Some(Sanitized("address"));
        }
        let mut runtimes = defines(COMMON).then_some(RUNTIMES)?.into_iter();
        runtimes.find(|(start, _)| defines(start)).map(|(_, name)| Sanitized(name))
    }
}
