//! The client processes: starts them, signals them, and collects what they record.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};

use crate::client::{POISONED, Role};
use crate::journal::Journal;
use crate::topology::Addresses;
use crate::workload::{HUNG_AFTER, Queue};
use crate::{Result, lock};

struct Process {
    role: Role,
    child: Child,
    reader: Option<JoinHandle<()>>,
    thaws_at: Option<Instant>,
}

impl Process {
    fn tell(&mut self, open_queues: &str) {
        // A client that has died is noticed by its exit.
        self.child.stdin.iter_mut().for_each(|input| drop(writeln!(input, "{open_queues}")));
    }

    /// Does nothing once the process has ended, when its id may be another's.
    fn signal(&mut self, signal: Signal) -> bool {
        matches!(self.child.try_wait(), Ok(None))
            && kill_process(Pid::from_child(&self.child), signal).is_ok()
    }
}

impl Drop for Process {
    /// Afterwards all that it recorded is in the journal.
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        self.reader.take().map(JoinHandle::join);
    }
}

pub(crate) struct Fleet {
    processes: Vec<Process>,
    addresses: Addresses,
    log: File,
    journal: Arc<Mutex<Journal>>,
    rng: Rng,
    started: i64,
    open_queues: String,
}

impl Fleet {
    pub(crate) fn new(
        addresses: Addresses,
        log: File,
        journal: Arc<Mutex<Journal>>,
        rng: Rng,
    ) -> Self {
        Self {
            processes: Vec::new(),
            addresses,
            log,
            journal,
            rng,
            started: 0,
            open_queues: "[]".to_owned(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.processes.len()
    }

    pub(crate) fn start(&mut self, role: Role) -> Result {
        let process = self.spawn(role)?;
        self.processes.push(process);
        Ok(())
    }

    fn spawn(&mut self, role: Role) -> Result<Process> {
        self.started += 1;
        let mut child = Command::new(std::env::current_exe()?)
            .args(["client", &serde_json::to_string(&role)?])
            .args([self.started.to_string(), self.rng.u64(..).to_string()])
            .env("AQ_CHAOS_ADDRESSES", serde_json::to_string(&self.addresses)?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(self.log.try_clone()?)
            .spawn()?;
        let mut output = BufReader::new(child.stdout.take().ok_or("a client has no output")?);
        let journal = self.journal.clone();
        let reader = std::thread::spawn(move || {
            let mut line = String::new();
            // A kill may cut the last line short.
            while output.read_line(&mut line).is_ok() && line.ends_with('\n') {
                match serde_json::from_str(&line) {
                    Ok(event) => lock(&journal).add(event),
                    Err(_) => lock(&journal).breakdowns.push(format!("it printed {line:?}")),
                }
                line.clear();
            }
        });
        let mut process = Process { role, child, reader: Some(reader), thaws_at: None };
        process.tell(&self.open_queues);
        Ok(process)
    }

    /// Tells the producers which queues have room.
    pub(crate) fn open(&mut self, queues: &[Queue]) -> Result {
        let queues = serde_json::to_string(queues)?;
        if queues != self.open_queues {
            self.processes.iter_mut().for_each(|process| process.tell(&queues));
            self.open_queues = queues;
        }
        Ok(())
    }

    pub(crate) fn places_of(&self, role: Role) -> Vec<usize> {
        (0..self.len()).filter(|place| self.processes[*place].role == role).collect()
    }

    /// Kills these clients, and then starts others in their places. Gives whether all were alive.
    pub(crate) fn kill(&mut self, places: Range<usize>) -> Result<bool> {
        self.tend();
        let victims = self.processes[places.clone()].iter_mut();
        let killed = victims.map(|process| process.signal(Signal::KILL)).filter(|hit| *hit).count();
        let roles: Vec<Role> =
            self.processes.drain(places.clone()).map(|process| process.role).collect();
        for (place, role) in places.zip(&roles) {
            let process = self.spawn(*role)?;
            self.processes.insert(place, process);
        }
        Ok(killed == roles.len())
    }

    pub(crate) fn freeze(&mut self, place: usize, time: Duration) -> bool {
        let process = &mut self.processes[place];
        let freezes = process.thaws_at.is_none() && process.signal(Signal::STOP);
        if freezes {
            process.thaws_at = Some(Instant::now() + time);
        }
        freezes
    }

    pub(crate) fn is_frozen(&self, place: usize) -> bool {
        self.processes[place].thaws_at.is_some()
    }

    pub(crate) fn thaw(&mut self, place: usize) {
        let process = &mut self.processes[place];
        if process.thaws_at.take().is_some() {
            process.signal(Signal::CONT);
        }
    }

    /// Thaws the clients that are due, replaces those that died of poison, and notes any other that
    /// has ended without being told to.
    pub(crate) fn tend(&mut self) {
        for place in 0..self.len() {
            if self.processes[place].thaws_at.is_some_and(|time| time <= Instant::now()) {
                self.thaw(place);
            }
            let process = &mut self.processes[place];
            let Ok(Some(status)) = process.child.try_wait() else { continue };
            let (role, was_told) = (process.role, process.child.stdin.is_none());
            if status.code() == Some(POISONED) && !was_told {
                match self.spawn(role) {
                    Ok(successor) => self.processes[place] = successor,
                    Err(error) => {
                        self.note_breakdown(format!("a {role:?} does not start: {error}"))
                    }
                }
            } else if !(was_told && status.success()) {
                self.note_breakdown(format!("a {role:?} ended with {status}"));
            }
        }
    }

    fn note_breakdown(&self, text: String) {
        let breakdowns = &mut lock(&self.journal).breakdowns;
        if !breakdowns.contains(&text) {
            breakdowns.push(text);
        }
    }
}

/// Waits for these clients to thaw first, since a freeze that is cut short proves nothing.
pub(crate) async fn kill(fleet: &Mutex<Fleet>, places: Range<usize>) -> Result<bool> {
    while lock(fleet).processes[places.clone()].iter().any(|process| process.thaws_at.is_some()) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    lock(fleet).kill(places)
}

/// Starts a client that has one thing to do, and waits until it has ended.
pub(crate) async fn run_once(fleet: &Mutex<Fleet>, role: Role) -> Result {
    lock(fleet).start(role)?;
    stop(fleet, role).await;
    Ok(())
}

/// Asks the clients of one role to finish, and waits until they have.
pub(crate) async fn stop(fleet: &Mutex<Fleet>, role: Role) {
    let give_up_at = Instant::now() + HUNG_AFTER;
    loop {
        {
            let mut fleet = lock(fleet);
            let mut is_running = false;
            for process in fleet.processes.iter_mut().filter(|process| process.role == role) {
                process.child.stdin = None;
                is_running |= matches!(process.child.try_wait(), Ok(None));
            }
            fleet.tend();
            if is_running && Instant::now() > give_up_at {
                fleet.note_breakdown(format!("a {role:?} does not stop"));
                is_running = false;
            }
            if !is_running {
                return fleet.processes.retain(|process| process.role != role);
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
