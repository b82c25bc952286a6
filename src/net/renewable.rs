//! Credentials from files, which may be rotated while the process runs.

use std::sync::Arc;

use parking_lot::Mutex;

/// What some files held when they were last taken up.
#[derive(Clone)]
pub struct Renewable<T> {
    /// It gives `None` if they can't be used now, as in the middle of their replacement.
    read: Arc<dyn Fn() -> Option<T> + Send + Sync>,
    current: Arc<Mutex<T>>,
}

impl<T: Clone + PartialEq> Renewable<T> {
    /// Only this first read can fail. After a later one that does, the last value stays.
    pub fn new<E>(read: impl Fn() -> Result<T, E> + Send + Sync + 'static) -> Result<Self, E> {
        let current = Arc::new(Mutex::new(read()?));
        Ok(Self { read: Arc::new(move || read().ok()), current })
    }

    pub fn current(&self) -> T {
        self.current.lock().clone()
    }

    /// Takes up what the files hold now. `None` if that is nothing new.
    pub fn renew(&self) -> Option<T> {
        let fresh = self.other_than(&self.current())?;
        *self.current.lock() = fresh.clone();
        Some(fresh)
    }

    /// Connects with the current value, and if that fails, with what the files hold now.
    ///
    /// Any failure counts, because servers and poolers word a refusal in many ways. A file may change before its
    /// server does, so a new value is kept only once it has worked.
    pub async fn connect<C, E, F>(&self, connect_with: impl Fn(T) -> F) -> Result<C, E>
    where
        F: Future<Output = Result<C, E>>,
    {
        let tried = self.current();
        let fresh = match connect_with(tried.clone()).await {
            Ok(connection) => return Ok(connection),
            Err(error) => self.other_than(&tried).ok_or(error)?,
        };
        let connection = connect_with(fresh.clone()).await?;
        *self.current.lock() = fresh;
        Ok(connection)
    }

    fn other_than(&self, known: &T) -> Option<T> {
        (self.read)().filter(|fresh| fresh != known)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_file_and_the_server_may_change_in_either_order() {
        let file = Arc::new(Mutex::new(Some("a")));
        let read = file.clone();
        let password = Renewable::new(move || read.lock().ok_or("it is gone")).unwrap();
        let connects = async |in_file, at_server| {
            *file.lock() = in_file;
            password.connect(|sent| async move { if sent == at_server { Ok(()) } else { Err(()) } }).await.is_ok()
        };
        assert!(!connects(Some("b"), "down").await);
        assert!(connects(Some("b"), "a").await);
        assert!(connects(Some("b"), "b").await);
        assert!(connects(None, "b").await);
        assert!(!connects(None, "c").await);
        assert!(connects(Some("c"), "c").await);
    }
}
