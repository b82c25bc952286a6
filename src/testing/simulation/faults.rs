//! What can befall an effect.

use crate::rollout::{Action, Effect};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The effect comes about, and its answer is lost.
    Repeat,
    /// The worker dies, after that many of the effect's writes. Another begins at the stored cursor.
    Die { writes_first: usize },
    /// The cluster refuses the last of the effect's writes, or never brings about what it polls for.
    Refuse,
    /// The task is cancelled in this wait.
    Cut,
}

#[derive(Clone, Copy, Debug)]
pub enum EffectKind {
    Writes(usize),
    Wait,
    Poll,
    /// It has an answer, and is no write.
    Call,
    Other,
}

impl EffectKind {
    pub fn of(effect: &Effect) -> Self {
        match effect {
            // Its outcome is stored by then, so a refusal changes nothing.
            Effect::Write(actions) if matches!(actions[..], [Action::DeleteJob(_)]) => Self::Call,
            Effect::Write(actions) => Self::Writes(actions.len()),
            Effect::Wait(_) => Self::Wait,
            Effect::Poll(_) => Self::Poll,
            Effect::Read(_) | Effect::Sleep(_) | Effect::Checkpoint(_) | Effect::Fail { .. } | Effect::Job(_) => {
                Self::Call
            }
            Effect::Proceed | Effect::LetDependantsGo | Effect::DecideAgain(..) | Effect::End(_) => Self::Other,
        }
    }
}

impl Fault {
    pub fn can_strike(self, effect: EffectKind) -> bool {
        match (self, effect) {
            (Self::Die { writes_first }, EffectKind::Writes(count)) => writes_first <= count,
            (Self::Die { writes_first }, _) => writes_first == 0,
            (Self::Repeat, EffectKind::Writes(_) | EffectKind::Poll | EffectKind::Call) => true,
            (Self::Refuse, EffectKind::Writes(_) | EffectKind::Poll) | (Self::Cut, EffectKind::Wait) => true,
            _ => false,
        }
    }
}
