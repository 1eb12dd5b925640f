//! The real world behind a Host: clock, tasks, network and files.
