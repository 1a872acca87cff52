//! What the program tells the person who runs it. All of it goes to standard error.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget};
use parking_lot::Mutex;

use super::Args;
use super::input::{Input, Redactor};

#[derive(Clone)]
pub struct Console {
    bars: MultiProgress,
    is_quiet: bool,
    warned: Arc<Mutex<HashSet<String>>>,
}

impl Console {
    pub fn new(args: &Args) -> Self {
        let shows_json = args.json.as_deref() == Some("-") && io::stdout().is_terminal();
        let target = if args.quiet || shows_json { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        Self { bars: MultiProgress::with_draw_target(target), is_quiet: args.quiet, warned: Arc::default() }
    }

    pub fn tell(&self, text: &str) {
        if !self.is_quiet {
            self.warn(text);
        }
    }

    pub fn warn(&self, text: &str) {
        // A terminal that has gone is no reason to stop recording.
        let _ = self.bars.suspend(|| io::stderr().write_all(format!("{text}\n").as_bytes()));
    }

    pub fn voice(&self, input: &Input) -> Voice {
        let bar = self.bars.add(ProgressBar::no_length().with_prefix(input.label.clone()));
        Voice { console: self.clone(), label: input.label.clone(), redactor: input.redactor.clone(), bar }
    }
}

/// Speaks about one input, without its secrets.
#[derive(Clone)]
pub struct Voice {
    console: Console,
    label: String,
    redactor: Redactor,
    pub bar: ProgressBar,
}

impl Voice {
    fn about(&self, text: &str) -> String {
        format!("{}: {}", self.label, self.redactor.clean(text))
    }

    pub fn tell(&self, text: &str) {
        self.console.tell(&self.about(text));
    }

    pub fn warn(&self, text: &str) {
        self.console.warn(&format!("warning: {}", self.about(text)));
    }

    /// For a warning that every input or every frame might bring.
    pub fn warn_once(&self, text: &str) {
        const MOST_KINDS: usize = 100;
        let mut warned = self.console.warned.lock();
        if warned.len() < MOST_KINDS && warned.insert(text.into()) {
            self.warn(text);
        }
    }

    pub fn fail(&self, error: &anyhow::Error) {
        self.console.warn(&format!("error: {}", self.about(&format!("{error:#}"))));
    }
}
