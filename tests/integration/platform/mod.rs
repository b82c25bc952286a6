//! What a platform's developer meets: one statement for each action, by a role that can read no secret.

mod define;
mod hosting;
mod roles;
mod tasks;
