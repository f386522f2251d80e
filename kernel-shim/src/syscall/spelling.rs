//! Suppressions name a parameter as Valgrind does, which is not always `call(parameter)`.

/// The calls that share `socketcall` on 32-bit x86, whose name their buffers keep everywhere.
const SOCKET_CALLS: [&str; 10] = [
    "accept",
    "bind",
    "connect",
    "getpeername",
    "getsockname",
    "getsockopt",
    "recvfrom",
    "sendto",
    "setsockopt",
    "socketpair",
];

/// The name of the memory behind `parameter`, which may go on to a field.
pub(super) fn of_buffer(call: &str, parameter: &str) -> String {
    match (call, parameter) {
        ("accept4", _) => of_buffer("accept", parameter),
        ("newfstatat", _) => of_buffer("fstatat", parameter),
        ("ioctl", "TCSETS" | "TCSETSW" | "TCSETSF") => "ioctl(TCSET{S,SW,SF})".into(),
        ("fcntl" | "sigaltstack", _) => format!("{call}({})", parameter.replace('.', "->")),
        _ if SOCKET_CALLS.contains(&call) => format!("socketcall.{call}({parameter})"),
        _ => format!("{call}({parameter})"),
    }
}
