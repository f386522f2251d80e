//! The host thread behind one guest thread.
//!
//! A helper blocks every signal but the one that interrupts it, except while it *listens*: in a blocking
//! call, or once it has been idle for a while. It then has its guest thread's mask, so a signal that is
//! aimed at that thread comes in.

use super::os_thread::{Body, Handoff};
use super::{Call, Completion, Event, Reply, call, inbox, raw};
use crate::signal::{SignalInfo, SignalSet};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const ROBUST_HEAD_SIZE: u64 = 24;
/// Making a listening helper block a signal costs a round trip, so that happens at most this often.
const IDLE_BEFORE_LISTENING: [u64; 2] = [0, 10_000_000];
pub(super) const DEAF: SignalSet = SignalSet(!SignalSet::of(inbox::WAKE).0);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What the helpers have to tell. They allocate only under its lock, or while the emulator waits for them.
#[derive(Default)]
pub(super) struct Outbox {
    events: Mutex<VecDeque<Event>>,
    has_events: AtomicBool,
}

impl Outbox {
    pub fn push(&self, event: Event) {
        let mut events = lock(&self.events);
        events.push_back(event);
        self.has_events.store(true, SeqCst);
    }

    pub fn pop(&self) -> Option<Event> {
        let mut events = self.has_events().then(|| lock(&self.events))?;
        self.has_events.store(events.len() > 1, SeqCst);
        events.pop_front()
    }

    pub fn has_events(&self) -> bool {
        self.has_events.load(SeqCst)
    }

    /// Keeps the helpers out of the allocator during `work`.
    pub fn frozen<T>(&self, work: impl FnOnce() -> T) -> T {
        let _guard = lock(&self.events);
        work()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Listening {
    Never,
    InCalls,
    Always,
}

enum Order {
    /// Make the call unless stopped, and post its completion. It has written so many bytes already.
    Blocking(Call, u64),
    Run(Box<dyn FnOnce(&Helper) + Send>),
    Clone {
        flags: u64,
        pidfd: u64,
    },
    End,
}

pub(super) struct Helper {
    /// The guest thread's id.
    pub thread: AtomicI32,
    pub host_id: AtomicI32,
    outbox: Arc<Outbox>,
    order: Mutex<Option<Order>>,
    /// A futex word that changes with each order and setting.
    changes: AtomicU32,
    /// A futex word that is set when an [`Order::Run`] is over.
    has_run: AtomicU32,
    /// Not zero once the blocking call must end.
    stop: AtomicU64,
    is_in_call: AtomicBool,
    mask: AtomicU64,
    listening: Listening,
    is_listening: AtomicBool,
    robust_list: AtomicU64,
    handoff: Handoff,
}

pub(super) fn robust_list_call(head: u64) -> Call {
    call!(SYS_set_robust_list, head, ROBUST_HEAD_SIZE)
}

/// Takes a pending signal. One that is aimed at the calling thread comes before the process's.
fn take_pending(signal: i32) -> Option<SignalInfo> {
    let (wanted, at_once, mut info) = (SignalSet::of(signal), [0u64; 2], [0u64; 16]);
    raw::call(call!(SYS_rt_sigtimedwait, &raw const wanted.0, info.as_mut_ptr(), at_once.as_ptr(), 8))
        .ok()?;
    Some(SignalInfo(std::array::from_fn(|word| info[word])))
}

impl Body for Helper {
    fn run(&self) {
        inbox::set_mask(DEAF);
        let mut registered = 0;
        loop {
            let (seen, order) = (self.changes.load(SeqCst), lock(&self.order).take());
            let head = self.robust_list.load(SeqCst);
            if std::mem::replace(&mut registered, head) != head {
                let _ = raw::call(robust_list_call(head));
            }
            match order {
                Some(Order::Blocking(call, written)) => self.complete(call, written),
                Some(Order::Run(work)) => {
                    work(self);
                    self.has_run.store(1, SeqCst);
                    raw::wake(&self.has_run);
                }
                Some(Order::Clone { flags, pidfd }) => {
                    inbox::set_mask(SignalSet::ALL);
                    self.handoff.serve(flags, pidfd);
                    inbox::set_mask(DEAF);
                }
                Some(Order::End) => return,
                None => self.idle(seen),
            }
        }
    }
}

/// These run on the helper.
impl Helper {
    fn idle(&self, seen: u32) {
        let patience = (self.listening == Listening::Always).then_some(&IDLE_BEFORE_LISTENING);
        if raw::call(raw::sleep_call(&self.changes, seen, patience)) == Err(libc::ETIMEDOUT) {
            self.listen(raw::sleep_call(&self.changes, seen, None), &AtomicU64::new(0));
        }
    }

    fn listen(&self, call: Call, stop: &AtomicU64) -> Completion {
        self.is_listening.store(true, SeqCst);
        let mask = if self.listening != Listening::Never { SignalSet(self.mask.load(SeqCst)) } else { DEAF };
        let completion = self.under_mask(mask, stop, || raw::call_unless(call, stop));
        self.is_listening.store(false, SeqCst);
        completion
    }

    fn under_mask<T>(&self, mask: SignalSet, stop: &AtomicU64, work: impl FnOnce() -> T) -> T {
        let (result, caught) = inbox::catch_on_helper(mask, DEAF, stop, work);
        caught.into_iter().for_each(|info| self.post_signal(info));
        result
    }

    fn post_signal(&self, info: SignalInfo) {
        self.outbox.push(Event::Signal { info, thread: Some(self.thread.load(SeqCst)) });
        inbox::notify();
    }

    /// A write that fails can leave a signal pending on the helper that made it.
    pub fn collect_signal_of(&self, completion: Completion) {
        let signal = match completion {
            Completion::Returned(Err(libc::EPIPE)) => libc::SIGPIPE,
            Completion::Returned(Err(libc::EFBIG)) => libc::SIGXFSZ,
            _ => return,
        };
        take_pending(signal).into_iter().for_each(|info| self.post_signal(info));
    }

    /// Posts the signals that are aimed at this thread, for a helper that never listens.
    pub fn collect_signals(&self) {
        let status = super::with_spare_descriptors(|_| std::fs::read("/proc/thread-self/status"));
        let status = String::from_utf8_lossy(status.as_deref().unwrap_or_default());
        let own =
            status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigPnd:\t")?, 16).ok());
        let wanted = SignalSet(own.unwrap_or(0) & !self.mask.load(SeqCst));
        wanted.iter().filter_map(take_pending).for_each(|info| self.post_signal(info));
    }

    fn complete(&self, call: Call, written: u64) {
        // The guest has been told that the descriptor is gone.
        let must_start = call.number as i64 == libc::SYS_close;
        let mut completion = self.listen(call, &self.stop);
        if must_start && completion == Completion::NotStarted {
            completion = Completion::Returned(raw::call(call));
        }
        self.collect_signal_of(completion);
        let completion = match completion {
            Completion::Returned(Ok(more)) => Completion::Returned(Ok(written + more)),
            _ if written > 0 => Completion::Returned(Ok(written)),
            _ => completion,
        };
        self.is_in_call.store(false, SeqCst);
        self.outbox.push(Event::Completed(self.thread.load(SeqCst), completion));
        inbox::notify();
    }
}

/// These run on the emulator's thread.
impl Helper {
    pub fn new(outbox: Arc<Outbox>, listening: Listening) -> Helper {
        Helper {
            thread: AtomicI32::new(0),
            host_id: AtomicI32::new(0),
            outbox,
            order: Mutex::new(None),
            changes: AtomicU32::new(0),
            has_run: AtomicU32::new(0),
            stop: AtomicU64::new(0),
            is_in_call: AtomicBool::new(false),
            mask: AtomicU64::new(DEAF.0),
            listening,
            is_listening: AtomicBool::new(false),
            robust_list: AtomicU64::new(0),
            handoff: Handoff::default(),
        }
    }

    fn nudge(&self) {
        self.changes.fetch_add(1, SeqCst);
        raw::wake(&self.changes);
    }

    fn order(&self, order: Order) {
        *lock(&self.order) = Some(order);
        self.nudge();
    }

    /// Whether a submitted call is in progress. It can take no other order then.
    pub fn is_in_call(&self) -> bool {
        self.is_in_call.load(SeqCst)
    }

    pub fn submit(&self, call: Call, written: u64) {
        self.stop.store(0, SeqCst);
        self.is_in_call.store(true, SeqCst);
        self.order(Order::Blocking(call, written));
    }

    pub fn interrupt(&self) {
        if self.stop.swap(1, SeqCst) == 0 {
            let _ = raw::call(call!(SYS_tgkill, std::process::id(), self.host_id.load(SeqCst), inbox::WAKE));
        }
    }

    /// Has the helper do `work`, and waits for it.
    pub fn call<T: Send + 'static>(&self, work: impl FnOnce(&Helper) -> T + Send + 'static) -> T {
        self.call_until(&AtomicU64::new(0), work)
    }

    /// Has the helper make a call that may block, under `mask`. A signal for the emulator cuts it short.
    pub fn call_blocking(
        &self,
        mask: SignalSet,
        make: impl FnOnce(&AtomicU64) -> Completion + Send + 'static,
    ) -> Completion {
        self.stop.store(0, SeqCst);
        self.call_until(&inbox::ARRIVED, move |this| this.under_mask(mask, &this.stop, || make(&this.stop)))
    }

    /// Interrupts the helper if `alarm` is set before it is done.
    fn call_until<T: Send + 'static>(
        &self,
        alarm: &AtomicU64,
        work: impl FnOnce(&Helper) -> T + Send + 'static,
    ) -> T {
        let result = Arc::new(Mutex::new(None));
        let place = result.clone();
        self.has_run.store(0, SeqCst);
        self.order(Order::Run(Box::new(move |helper| *lock(&place) = Some(work(helper)))));
        while self.has_run.load(SeqCst) == 0 {
            let sleep = raw::sleep_call(&self.has_run, 0, None);
            if alarm.load(SeqCst) == 0 {
                raw::call_unless(sleep, alarm);
            } else {
                self.interrupt();
                let _ = raw::call(sleep);
            }
        }
        lock(&result).take().expect("the helper has run")
    }

    /// Has the helper make a process that takes the emulator's place, as [`Handoff::request`] says.
    pub fn clone_process(&self, flags: u64, pidfd: u64) -> Reply {
        self.handoff.request(flags, || self.order(Order::Clone { flags, pidfd }))
    }

    /// Once this returns, the helper takes none of the signals in `mask`.
    pub fn set_mask(&self, mask: SignalSet) {
        let old = self.mask.swap(mask.0, SeqCst);
        if old != mask.0 && self.is_listening.load(SeqCst) && !self.is_in_call() {
            if mask.0 & !old == 0 { self.nudge() } else { self.call(|_| ()) }
        }
    }

    pub fn set_robust_list(&self, head: u64) {
        self.robust_list.store(head, SeqCst);
        self.nudge();
    }

    pub fn end(&self) {
        // The guest may reuse the list's memory as soon as its thread has ended.
        self.robust_list.store(0, SeqCst);
        if self.is_listening.load(SeqCst) {
            self.set_mask(DEAF);
        }
        self.order(Order::End);
    }
}
