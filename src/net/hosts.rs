//! The servers that one setting names, of which one is used at a time.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Hosts<T> {
    /// Never empty.
    all: Vec<T>,
    /// The one that answered last. Going back to the first would cost every connection a wait while that is down.
    current: AtomicUsize,
}

impl<T> Hosts<T> {
    /// `None` if there are none.
    pub fn new(all: Vec<T>) -> Option<Self> {
        (!all.is_empty()).then(|| Self { all, current: AtomicUsize::new(0) })
    }

    pub fn current(&self) -> &T {
        &self.all[self.current.load(Relaxed)]
    }

    pub fn are_several(&self) -> bool {
        self.all.len() > 1
    }

    /// Tries each once, beginning with the current one. The error has the cause for each, by its place in the
    /// setting, because a mistyped URL can put a part of its password where a host's name belongs.
    pub async fn connect<'a, C, F>(&'a self, connect_to: impl Fn(&'a T) -> F) -> Result<C, String>
    where
        F: Future<Output = Result<C, String>>,
    {
        let first = self.current.load(Relaxed);
        let mut causes = Vec::new();
        for place in (first..self.all.len()).chain(0..first) {
            match connect_to(&self.all[place]).await {
                Ok(connection) => {
                    self.current.store(place, Relaxed);
                    return Ok(connection);
                }
                Err(cause) if self.are_several() => causes.push(format!("host {}: {cause}", place + 1)),
                Err(cause) => causes.push(cause),
            }
        }
        Err(causes.join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn it_stays_with_the_host_that_answered_and_names_each_cause() {
        let hosts = Hosts::new(vec!["a", "b", "c"]).unwrap();
        let among = async |up: &'static str| {
            hosts.connect(|&host| async move { up.contains(host).then_some(host).ok_or(format!("no {host}")) }).await
        };
        assert_eq!(among("abc").await, Ok("a"));
        assert_eq!(among("c").await, Ok("c"));
        assert_eq!(among("abc").await, Ok("c"));
        assert_eq!(among("ab").await, Ok("a"));
        assert_eq!(among("").await, Err("host 1: no a; host 2: no b; host 3: no c".into()));
    }
}
