//! The reads that a step can ask for.

use std::collections::BTreeSet;

use super::{CleanUp, Inquiry, Selection};
use crate::model::{answers::Question, kind::Key};

/// Something that the store can't tell.
#[derive(Clone, Debug, PartialEq)]
pub enum Read {
    Warning(Inquiry),
    /// The ids of the services that the task's own depends on.
    Dependencies,
    /// Those of them that are on their way up.
    StartingDependencies {
        namespace: String,
    },
    /// What each of these pods answers to its question.
    Answers(Vec<(Key, Question)>),
    Survey(CleanUp),
    Objects(Selection),
    /// Which of these namespaces hold what must not go with them.
    Occupied(Vec<String>),
    /// The uids of the namespaces with the selection's labels.
    Namespaces(Selection),
}

/// Where objects with the labels of a service or tenant are.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The tenant's own namespaces.
    pub own: BTreeSet<String>,
    /// Other namespaces that have such objects.
    pub foreign: BTreeSet<String>,
    /// The name and uid of each of its own that Towline created.
    pub created: Vec<(String, String)>,
}
