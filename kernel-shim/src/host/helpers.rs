//! A host thread for each guest thread, to make its blocking calls.
//!
//! The guest thread takes its helper's id. So ids are unique on the host, and calls that name a
//! thread need no translation. Helpers block every signal but the one that interrupts them.

use super::nonblocking::{self, Attempt};
use super::{Call, Completion, Event, Reply, call, inbox, raw};
use crate::signal::{SignalInfo, SignalSet};
use crate::threads::Tid;
use crossbeam::channel::{self, Receiver, Sender};
use crossbeam::queue::SegQueue;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

const STACK_SIZE: usize = 64 << 10;
const ROBUST_HEAD_SIZE: u64 = 24;

enum Order {
    /// Make the call unless stopped, and post the completion for this guest thread. It has written so
    /// many bytes already.
    Blocking(Call, Tid, u64),
    Immediate(Call, Option<Sender<Reply>>),
}

struct Helper {
    host_tid: i32,
    orders: Sender<Order>,
    stop: Arc<AtomicU64>,
}

#[derive(Default)]
pub(super) struct Helpers {
    by_thread: FxHashMap<Tid, Helper>,
    events: Arc<SegQueue<Event>>,
}

pub(super) fn robust_list_call(head: u64) -> Call {
    call!(SYS_set_robust_list, head, ROBUST_HEAD_SIZE)
}

fn serve(orders: Receiver<Order>, stop: &AtomicU64, events: &SegQueue<Event>) {
    inbox::set_mask(!SignalSet::of(inbox::WAKE));
    for order in orders {
        match order {
            Order::Blocking(call, thread, written) => {
                let completion = raw::call_unless(call, stop);
                if let Some(info) = signal_raised_by(completion) {
                    events.push(Event::Signal { info, thread: Some(thread) });
                }
                let completion = match completion {
                    Completion::Returned(Ok(more)) => Completion::Returned(Ok(written + more)),
                    _ if written > 0 => Completion::Returned(Ok(written)),
                    _ => completion,
                };
                events.push(Event::Completed(thread, completion));
                inbox::notify();
            }
            Order::Immediate(call, reply_to) => {
                let reply = raw::call(call);
                reply_to.map(|sender| sender.send(reply));
            }
        }
    }
    // The guest may reuse the list's memory as soon as its thread has ended.
    let _ = raw::call(robust_list_call(0));
}

/// A write to a closed pipe leaves SIGPIPE pending on the helper that made it.
fn signal_raised_by(completion: Completion) -> Option<SignalInfo> {
    if completion != Completion::Returned(Err(libc::EPIPE)) {
        return None;
    }
    let (wanted, at_once, mut info) = (SignalSet::of(libc::SIGPIPE), [0u64; 2], [0u64; 16]);
    raw::call(call!(SYS_rt_sigtimedwait, &raw const wanted.0, info.as_mut_ptr(), at_once.as_ptr(), 8))
        .ok()?;
    Some(SignalInfo(std::array::from_fn(|word| info[word])))
}

impl Helpers {
    /// Starts a helper for `thread`, or for a new thread that takes the helper's id.
    pub fn start(&mut self, thread: Option<Tid>) -> Result<Tid, i32> {
        let (orders, received) = channel::unbounded();
        let stop = Arc::new(AtomicU64::new(0));
        let (its_stop, events) = (stop.clone(), self.events.clone());
        let mask = inbox::set_mask(SignalSet::ALL);
        let spawned = std::thread::Builder::new()
            .stack_size(STACK_SIZE)
            .spawn(move || serve(received, &its_stop, &events));
        inbox::set_mask(mask);
        let host_tid = raw::thread_id(&spawned.map_err(|_| libc::EAGAIN)?);
        let thread = thread.unwrap_or(host_tid);
        self.by_thread.insert(thread, Helper { host_tid, orders, stop });
        Ok(thread)
    }

    pub fn end(&mut self, thread: Tid) {
        self.by_thread.remove(&thread);
    }

    /// The main thread gets its helper only now, when it first needs one.
    pub fn submit(&mut self, thread: Tid, call: Call) -> Result<(), i32> {
        if !self.by_thread.contains_key(&thread) {
            self.start(Some(thread))?;
        }
        let (call, written) = match nonblocking::attempt(call) {
            Attempt::Remains(call, written) => (call, written),
            Attempt::Finished(result) => {
                self.events.push(Event::Completed(thread, Completion::Returned(Ok(result))));
                return Ok(());
            }
        };
        let helper = &self.by_thread[&thread];
        helper.stop.store(0, SeqCst);
        helper.orders.send(Order::Blocking(call, thread, written)).map_err(|_| libc::EAGAIN)
    }

    pub fn interrupt(&self, thread: Tid) {
        if let Some(helper) = self.by_thread.get(&thread)
            && helper.stop.swap(1, SeqCst) == 0
        {
            let _ = raw::call(call!(SYS_tgkill, std::process::id(), helper.host_tid, inbox::WAKE));
        }
    }

    pub fn call(&self, thread: Tid, call: Call) -> Option<Reply> {
        let helper = self.by_thread.get(&thread)?;
        let (sender, reply) = channel::bounded(1);
        helper.orders.send(Order::Immediate(call, Some(sender))).ok()?;
        reply.recv().ok()
    }

    /// Has the helper whose own id is `thread` make a call, without waiting. False if there is none.
    pub fn tell(&self, thread: Tid, call: Call) -> bool {
        let helper = self.by_thread.get(&thread).filter(|helper| helper.host_tid == thread);
        helper.is_some_and(|helper| helper.orders.send(Order::Immediate(call, None)).is_ok())
    }

    pub fn next_event(&self) -> Option<Event> {
        if self.has_events() { self.events.pop() } else { None }
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }
}
