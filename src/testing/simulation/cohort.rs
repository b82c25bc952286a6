//! A cohort's rows in miniature, as one member's worker has to do with them.

use crate::model::{
    cohort::{Awaited, Cohort, GivenUp, Member, Milestone, News, Seat, Verdict},
    outcome::State,
};

pub struct Place<'a> {
    pub cohort: &'a mut Cohort,
    pub own: usize,
    /// What the member has gone back to its line for.
    pub awaited: &'a mut Option<Awaited>,
}

impl Place<'_> {
    pub fn seat(&self) -> Seat<'_> {
        Seat { cohort: self.cohort, own: &self.cohort.members[self.own] }
    }

    pub fn is_waiting(&self) -> bool {
        let Some(Awaited { services, milestone }) = self.awaited.as_ref() else { return false };
        let mut awaited = self.cohort.members.iter().filter(|member| services.contains(&member.service_id));
        let counts = |member: &Member| self.cohort.verdict.is_none() || member.reached == Milestone::Migrating;
        awaited.any(|member| member.reached < *milestone && counts(member))
    }

    pub fn conclude(&mut self, news: News) {
        self.tell(news);
        let own = &mut self.cohort.members[self.own];
        if own.reached == Milestone::Migrating {
            own.reached = Milestone::Checked;
        }
    }

    pub fn tell(&mut self, news: News) {
        let Cohort { app, verdict: verdict @ None, members, .. } = self.cohort else { return };
        let own = &mut members[self.own];
        match news {
            News::Reached { milestone, plan, .. } => {
                own.reached = own.reached.max(milestone);
                if let Some(plan) = plan {
                    own.plan = serde_json::from_value(serde_json::json!(plan)).unwrap();
                }
                *verdict = members.iter().all(|member| member.reached == Milestone::Released).then_some(Verdict::Kept);
            }
            News::GivesUp(outcome) => {
                let is_cut_short = matches!(outcome.state, State::Cancelled | State::Superseded);
                *verdict = Some(Verdict::GivenUp(GivenUp {
                    app: app.clone(),
                    state: if is_cut_short { outcome.state } else { State::Failed },
                    culprit: own.service_id.clone(),
                    reason: outcome.message,
                    lets_dependants_go: false,
                }));
            }
        }
    }
}
