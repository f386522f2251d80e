//! What each process of an explored run does besides running: it leaves notes in the run's directory.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use kernel_shim::with_spare_descriptors;
use machine::debugging::{Debuggee, SharingProfile};
use machine::{Machine, Notice};
use serde::{Deserialize, Serialize};

/// Holds a [`ProfileRequest`], if the run is to list shared accesses.
pub const REQUEST_FILE: &str = "request";
/// A process's id and a [`Note`] on each line.
pub const NOTES_FILE: &str = "notes";

#[derive(Serialize, Deserialize)]
pub struct ProfileRequest {
    pub from_event: u64,
    pub allowance: Duration,
}

#[derive(Serialize, Deserialize)]
pub enum Note {
    Notice(Notice),
    Profile(SharingProfile),
}

/// The file is not kept open, since the guest could meet its descriptor.
fn leave(directory: &Path, note: Note) {
    let line = serde_json::to_string(&(std::process::id(), note)).unwrap_or_default() + "\n";
    let _ = with_spare_descriptors(|_| {
        File::options().append(true).open(directory.join(NOTES_FILE))?.write_all(line.as_bytes())
    });
}

/// Runs the guest, and ends this process in the way that it ends.
pub fn run_for_explorer(mut machine: Machine, directory: PathBuf) -> ! {
    let request = with_spare_descriptors(|_| std::fs::read(directory.join(REQUEST_FILE))).ok();
    let own = directory.clone();
    machine.on_notice(move |notice| leave(&own, Note::Notice(notice)));
    let Some(ProfileRequest { from_event, allowance }) =
        request.and_then(|text| serde_json::from_slice(&text).ok())
    else {
        machine.run()
    };
    let mut debuggee = Debuggee::new(machine, Rc::default());
    leave(&directory, Note::Profile(debuggee.profile_sharing(from_event, None, allowance)));
    debuggee.release()
}
