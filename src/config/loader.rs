//! The state that is shared while the tables of one config file are validated.

use std::fmt::Display;

use super::{Problem, Problems, Source};

/// Looks up an environment variable.
pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The inputs of one parse, and the problems and secrets that it has found so far.
pub struct Loader<'a> {
    pub source: &'a Source,
    pub environment: Environment<'a>,
    problems: Vec<Problem>,
    /// The values in the config that must never be shown.
    pub secrets: Vec<String>,
    /// The offsets of the tables from which the parser removed an invalid key.
    pub incomplete_tables: Vec<usize>,
}

impl<'a> Loader<'a> {
    pub fn new(source: &'a Source, environment: Environment<'a>) -> Self {
        Self { source, environment, problems: vec![], secrets: vec![], incomplete_tables: vec![] }
    }

    /// Adds a problem on the line of `offset`. An empty `fix` means that there is no advice.
    pub fn report(&mut self, offset: usize, what: impl Display, fix: impl Display) {
        self.push(self.source.problem(offset, what, fix));
    }

    /// Adds a problem with the table at `offset`, unless the parser removed a key from that table.
    /// Such a key has been reported as invalid, and must not be reported as missing too.
    pub fn report_table(&mut self, offset: usize, what: impl Display, fix: impl Display) {
        if !self.incomplete_tables.contains(&offset) {
            self.report(offset, what, fix);
        }
    }

    /// Adds a problem, unless the same one has been added already.
    pub fn push(&mut self, problem: Problem) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Returns the numbers of the lines that have a problem so far.
    pub fn problem_lines(&self) -> Vec<usize> {
        self.problems.iter().filter_map(|problem| problem.line).collect()
    }

    /// Returns the secrets if the config is valid, and otherwise its problems in line order.
    pub fn finish(mut self) -> Result<Vec<String>, Problems> {
        self.problems.sort_by_key(|problem| problem.line);
        if self.problems.is_empty() { Ok(self.secrets) } else { Err(Problems(self.problems)) }
    }
}
