// Concurrency bugs that native runs hardly ever show. The first argument picks one; a second one fixes it.
use std::collections::HashMap;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};

fn compute(rounds: u32) {
    let mut round = 0;
    while black_box(round) < rounds {
        round += 1;
    }
}

fn race(act: impl Fn(usize) + Sync) {
    let work = |thread| {
        compute(if thread == 0 { 100_000 } else { 400_000 });
        act(thread);
        compute(100_000);
    };
    std::thread::scope(|scope| [scope.spawn(|| work(0)), scope.spawn(|| work(1))].map(drop));
}

fn load_then_store(is_fixed: bool) {
    let count = AtomicUsize::new(0);
    race(|_| if is_fixed { _ = count.fetch_add(1, SeqCst) } else { count.store(count.load(SeqCst) + 1, SeqCst) });
    assert_eq!(count.load(SeqCst), 2);
}

fn contains_then_remove(is_fixed: bool) {
    let sessions = Mutex::new(HashMap::from([(7, "guest")]));
    race(|_| {
        if sessions.lock().unwrap().contains_key(&7) {
            let removed = sessions.lock().unwrap().remove(&7);
            assert!(is_fixed || removed.is_some());
        }
    });
}

fn opposite_locks(is_fixed: bool) {
    let locks = [Mutex::new(0), Mutex::new(0)];
    race(|thread| {
        let first = if is_fixed { 0 } else { thread };
        let mut outer = locks[first].lock().unwrap();
        *outer += *locks[1 - first].lock().unwrap();
    });
}

fn checked_outside_lock(is_fixed: bool) {
    let (is_done, changed) = (Mutex::new(false), Condvar::new());
    race(|thread| {
        if thread == 0 {
            *is_done.lock().unwrap() = true;
            changed.notify_one();
        } else if is_fixed {
            drop(changed.wait_while(is_done.lock().unwrap(), |is_done| !*is_done));
        } else if !*is_done.lock().unwrap() {
            drop(changed.wait(is_done.lock().unwrap()));
        }
    });
}

fn initialised_twice(is_fixed: bool) {
    let (is_started, guard, starts) = (AtomicBool::new(false), Mutex::new(()), AtomicUsize::new(0));
    race(|_| {
        if !is_started.load(SeqCst) {
            let _lock = guard.lock().unwrap();
            if !(is_fixed && is_started.load(SeqCst)) {
                starts.fetch_add(1, SeqCst);
                is_started.store(true, SeqCst);
            }
        }
    });
    assert_eq!(starts.load(SeqCst), 1);
}

fn main() {
    let words: Vec<_> = std::env::args().collect();
    let bug = match &*words[1] {
        "load_then_store" => load_then_store,
        "contains_then_remove" => contains_then_remove,
        "opposite_locks" => opposite_locks,
        "checked_outside_lock" => checked_outside_lock,
        _ => initialised_twice,
    };
    bug(words.len() > 2);
}
