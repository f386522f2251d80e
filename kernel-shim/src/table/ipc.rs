//! System V and POSIX message queues, semaphores and segments.

use super::prelude::*;
use super::time::notification;
use libc::{IPC_INFO, IPC_SET, IPC_STAT};

const OPERATIONS: Kind = In(Count("nsops", 6));
const TIMEOUT: Kind = Maybe(&In(TIMESPEC));
const OWNER: [(&str, u64, u64); 3] = [("uid", 4, 4), ("gid", 8, 4), ("mode", 20, 2)];
const SHM_STAT: i32 = 13;
const SHM_INFO: i32 = 14;
const SHM_STAT_ANY: i32 = 15;
const MSG_STAT_ANY: i32 = 13;

rows! {
    29 shmget(key: Int, size: Long, shmflg: Int);
    31 shmctl(shmid: Int, cmd: Int, buf: Varies(segment_request)).does(segment_operation);
    64 semget(key: Int, nsems: Int, semflg: Int);
    65 semop(semid: Int, sops: OPERATIONS, nsops: Int).waits(Always);
    66 semctl(semid: Int, semnum: Int, cmd: Int, arg: Varies(semaphore_request)).does(semaphore_operation);
    68 msgget(key: Int, msgflg: Int);
    69 msgsnd(msqid: Int, msgp: Custom(sent), msgsz: Long, msgflg: Int).waits(Always);
    70 msgrcv(msqid: Int, msgp: Custom(received), msgsz: Long, msgtyp: Long, msgflg: Int).waits(Always);
    71 msgctl(msqid: Int, cmd: Int, buf: Varies(queue_request)).does(queue_operation);
    220 semtimedop(semid: Int, sops: OPERATIONS, nsops: Int, timeout: TIMEOUT).waits(Always).times_out(|_| Timeout::relative(3, false));
    240 mq_open(name: Text, oflag: Int, mode: Ignored, attr: Varies(creation_attributes)).opens();
    241 mq_unlink(name: Text);
    242 mq_timedsend(mqdes: Fd, msg_ptr: In(Count("msg_len", 1)), msg_len: Long, msg_prio: Int, abs_timeout: TIMEOUT).waits(Always).times_out(|_| Timeout::Absolute { position: 4, clock: libc::CLOCK_REALTIME });
    243 mq_timedreceive(mqdes: Fd, msg_ptr: Filled(Count("msg_len", 1)), msg_len: Long, msg_prio: Maybe(&Out(INT)), abs_timeout: TIMEOUT).waits(Always).times_out(|_| Timeout::Absolute { position: 4, clock: libc::CLOCK_REALTIME });
    244 mq_notify(mqdes: Fd, notification: Maybe(&Custom(notification)));
    245 mq_getsetattr(mqdes: Fd, mqstat: Maybe(&Fields(&[("mq_flags", 0, 8)])), omqstat: Maybe(&Out(Bytes(64))));
}

/// The creator, and the last process to attach or detach.
fn segment_operation([_, command, buffer, ..]: [u64; 6]) -> Operation {
    let is_status = [IPC_STAT, SHM_STAT, SHM_STAT_ANY].contains(&(command as i32));
    if is_status { Operation::stores_ids(buffer, 80, 2) } else { Operation::Other }
}

/// The last sender and receiver.
fn queue_operation([_, command, buffer, ..]: [u64; 6]) -> Operation {
    let is_status = [IPC_STAT, libc::MSG_STAT, MSG_STAT_ANY].contains(&(command as i32));
    if is_status { Operation::stores_ids(buffer, 96, 2) } else { Operation::Other }
}

fn semaphore_operation(args: [u64; 6]) -> Operation {
    if args[2] as i32 == libc::GETPID { Operation::returns_id(args) } else { Operation::Other }
}

fn segment_request(call: &mut Syscall, name: &'static str, buffer: u64) {
    match call.int(1) {
        IPC_STAT | SHM_STAT | SHM_STAT_ANY => call.writes(name, buffer, 112),
        IPC_INFO => call.writes(name, buffer, 72),
        SHM_INFO => call.writes(name, buffer, 48),
        IPC_SET => call.reads_fields(name, buffer, &OWNER),
        _ => return,
    }
    call.uses_long(2, name);
}

fn queue_request(call: &mut Syscall, name: &'static str, buffer: u64) {
    match call.int(1) {
        IPC_STAT | libc::MSG_STAT | MSG_STAT_ANY => call.writes(name, buffer, 120),
        IPC_INFO | libc::MSG_INFO => call.writes(name, buffer, 32),
        IPC_SET => call.reads_fields(name, buffer, &[&OWNER[..], &[("msg_qbytes", 88, 8)]].concat()),
        _ => return,
    }
    call.uses_long(2, name);
}

fn semaphore_request(call: &mut Syscall, name: &'static str, argument: u64) {
    let id = call.int(0);
    let mut size_of_all = || {
        let count = call.kernel.host.input(Input::SemaphoreCount, |host| {
            host.query::<13>(|out| call!(SYS_semctl, id, 0, IPC_STAT, out)).map(|[.., count, _, _]| [count])
        });
        count.map_or(0, |[count]| count.saturating_mul(2))
    };
    let kind = match call.args[2] as i32 {
        IPC_STAT | libc::SEM_STAT | libc::SEM_STAT_ANY => Out(Bytes(104)),
        IPC_INFO | libc::SEM_INFO => Out(Bytes(40)),
        IPC_SET => Fields(&OWNER),
        libc::GETALL => Out(Bytes(size_of_all())),
        libc::SETALL => In(Bytes(size_of_all())),
        libc::SETVAL => return call.uses_int(3, name),
        _ => return,
    };
    call.uses_long(3, name);
    call.points_to(name, argument, kind);
}

fn sent(call: &mut Syscall, _: &'static str, message: u64) {
    call.reads("msgp->mtype", message, 8);
    call.reads("msgp->mtext", message.saturating_add(8), call.args[2]);
}

fn received(call: &mut Syscall, _: &'static str, message: u64) {
    call.writes("msgp->mtype", message, 8);
    call.points_to("msgp->mtext", message.saturating_add(8), Filled(Count("msgsz", 1)));
}

fn creation_attributes(call: &mut Syscall, name: &'static str, attributes: u64) {
    if call.has(1, libc::O_CREAT) {
        call.uses_int(2, "mode");
        call.uses_long(3, name);
        call.points_to(name, attributes, Maybe(&Fields(&[("mq_maxmsg", 8, 8), ("mq_msgsize", 16, 8)])));
    }
}
