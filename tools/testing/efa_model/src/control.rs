// SPDX-License-Identifier: GPL-2.0

//! How tests steer the model.
//!
//! A test writes `NAME=VALUE` words to the file `settings`, and then any byte to offset 0xf0 of
//! configuration space. They replace the earlier ones. `Documentation/efa_rs.md` lists them.

use std::{collections::HashMap, fs};

use crate::device::Device;

#[derive(Default)]
pub struct Settings(HashMap<String, String>);

impl Settings {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn number(&self, name: &str, default: u64) -> u64 {
        let parse = |text: &str| text.parse().expect("a setting is not a decimal number");
        self.text(name).map_or(default, parse)
    }
}

impl Device {
    pub fn take_settings(&mut self) {
        let text = fs::read_to_string(self.directory.join("settings")).unwrap_or_default();
        let words = text
            .split_whitespace()
            .filter_map(|word| word.split_once('='));
        self.settings = Settings(words.map(|(name, to)| (name.into(), to.into())).collect());

        let unplugged = self.settings.text("fault") == Some("unplugged");
        if unplugged && !self.bus.unplugged {
            self.reset();
        }
        self.bus.unplugged = unplugged;

        if let Some(name) = self.settings.text("report") {
            let complaints = self.bus.complaints.take().into_iter();
            let lines = (self.trace.drain(..))
                .chain(complaints.map(|what| format!("complaint: {what}")))
                .chain([format!("objects: {}", self.objects.count())]);
            let report: String = lines.map(|line| line + "\n").collect();
            fs::write(self.directory.join(name), report).expect("cannot write the report");
        }
    }
}
