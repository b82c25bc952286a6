//! What a process uses, as `/proc` tells it.

use crate::support::*;

#[derive(Clone, Copy)]
pub struct Process(u32);

impl Worker {
    pub fn process(&self) -> Process {
        Process(self.pid)
    }
}

impl Process {
    /// A component of the stack.
    pub fn named(component: &str) -> Self {
        let pid = std::fs::read_to_string(stack_file(&format!("{component}.pid"))).unwrap();
        Self(pid.trim().parse().unwrap())
    }

    /// It includes threads and children that have ended. The kernel gives it in hundredths.
    pub fn cpu_seconds(self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.0)).unwrap();
        let (_, after_name) = stat.rsplit_once(") ").unwrap();
        let user_and_system = after_name.split(' ').skip(11).take(4);
        user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    }

    pub fn resident_mib(self) -> f64 {
        self.status_mib("VmRSS:")
    }

    /// The largest that its resident size has been.
    pub fn peak_mib(self) -> f64 {
        self.status_mib("VmHWM:")
    }

    pub fn open_files(self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.0)).unwrap().count()
    }

    fn status_mib(self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        size.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
    }
}
