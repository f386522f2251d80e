//! The compiler, and the background thread that it works on.

use crate::host::{self, memory::CodeMemory};
use crate::optimiser::Region;
use crate::optimiser::{Compiled, Compiler};
use crossbeam::channel::{Receiver, Sender, unbounded};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub struct Job {
    pub number: u32,
    /// Given if a profiler is listening.
    pub name: Option<String>,
    pub region: Region,
}

pub struct Finished {
    pub number: u32,
    /// `None` if the code cache is full.
    pub compiled: Option<Compiled>,
    pub took: Duration,
}

/// Setting Cranelift up is left to the first job, so that it too happens in the background.
enum Backend {
    Unused(CodeMemory),
    Ready(Box<Compiler>),
}

impl Backend {
    fn run(self, job: Job) -> (Backend, Finished) {
        let started = Instant::now();
        let mut compiler = match self {
            Backend::Unused(memory) => Box::new(Compiler::new(memory, super::host::address_of)),
            Backend::Ready(compiler) => compiler,
        };
        let compiled = compiler.compile(&job.region, job.number, job.name);
        let finished = Finished { number: job.number, compiled, took: started.elapsed() };
        (Backend::Ready(compiler), finished)
    }
}

pub struct Worker {
    /// The backend is here, or else with the thread.
    backend: Option<Backend>,
    thread: Option<JoinHandle<Backend>>,
    /// `None` ends the thread.
    jobs: (Sender<Option<Job>>, Receiver<Option<Job>>),
    finished: (Sender<Finished>, Receiver<Finished>),
}

impl Worker {
    pub fn new(memory: CodeMemory) -> Worker {
        Worker {
            backend: Some(Backend::Unused(memory)),
            thread: None,
            jobs: unbounded(),
            finished: unbounded(),
        }
    }

    pub fn submit(&mut self, job: Job) {
        self.jobs.0.send(Some(job)).expect("the worker holds a receiver");
    }

    /// Starts on the submitted jobs, in the background if a thread can be had, or else here.
    pub fn start(&mut self, in_background: bool) {
        if self.thread.is_some() || self.jobs.1.is_empty() {
            return;
        }
        let (jobs, finished) = (self.jobs.1.clone(), self.finished.0.clone());
        let work = move |backend: Backend, job| {
            let (backend, result) = backend.run(job);
            // Nobody is left to tell if the engine is gone.
            let _ = finished.send(result);
            backend
        };
        // The backend is handed over only once the thread exists.
        let (hand_over, handed) = crossbeam::channel::bounded(1);
        let body = {
            let work = work.clone();
            move || jobs.iter().map_while(|job| job).fold(handed.recv().expect("the backend follows"), work)
        };
        self.thread = in_background.then(|| host::spawn_without_signals(body).ok()).flatten();
        let backend = self.backend.take().expect("no thread has the backend");
        if self.thread.is_some() {
            hand_over.send(backend).expect("the thread waits for it");
        } else {
            self.backend =
                Some(host::float_mode::suspended(|| self.jobs.1.try_iter().flatten().fold(backend, work)));
        }
    }

    #[inline]
    pub fn take_finished(&self) -> Option<Finished> {
        if self.finished.1.is_empty() { None } else { self.finished.1.try_recv().ok() }
    }

    /// Ends the thread after its current job. The other jobs wait for the next start.
    pub fn stop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        let waiting: Vec<Job> = self.jobs.1.try_iter().flatten().collect();
        self.jobs.0.send(None).expect("the worker holds a receiver");
        self.backend = Some(thread.join().expect("the compiler does not panic"));
        waiting.into_iter().for_each(|job| self.submit(job));
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}
