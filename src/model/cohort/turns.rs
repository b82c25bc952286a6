//! Which members a member waits for.
//!
//! The release commands run one at a time, in the members' order. Then come the members with canary steps, and then the
//! others, each after those that it depends on. A member that is down has nothing to lose, so it goes early if a
//! command or a canary depends on it.
//!
//! No wait leads back to itself: whatever goes early waits only for members that come before it, or for none that has a
//! command.

use super::{Awaited, Cohort, Member, Milestone};

impl Cohort {
    /// Those of these members that have yet to reach the milestone, if any.
    fn lagging<'a>(members: impl IntoIterator<Item = &'a Member>, milestone: Milestone) -> Option<Awaited> {
        let behind = members.into_iter().filter(|member| member.reached < milestone);
        let services = Vec::from_iter(behind.map(|member| member.service_id.clone()));
        (!services.is_empty()).then_some(Awaited { services, milestone })
    }

    pub fn wait_for_all(&self, milestone: Milestone) -> Option<Awaited> {
        Self::lagging(&self.members, milestone)
    }

    /// For a member that [runs a command](Cohort::runs_command).
    pub fn wait_before_command(&self, own: &Member) -> Option<Awaited> {
        let earlier = self.runners().take_while(|runner| runner.task_id != own.task_id);
        Self::lagging(earlier, Milestone::Migrated)
            .or_else(|| Self::lagging(self.needed_by_command(own), Milestone::Serving))
    }

    pub fn wait_before_replacing(&self, own: &Member) -> Option<Awaited> {
        let dependencies_that_are_down = || Self::lagging(self.down_before(own), Milestone::Serving);
        if own.plan.is_down && self.is_needed_by_a_command(own) {
            return Self::lagging(self.runner_for(own), Milestone::Migrated).or_else(dependencies_that_are_down);
        }
        Self::lagging(self.runners(), Milestone::Migrated).or_else(|| {
            let is_needed = own.plan.is_down && self.with_canary_steps().any(|it| it.depends_on(own));
            if own.plan.has_canary_steps || is_needed {
                return dependencies_that_are_down();
            }
            Self::lagging(self.with_canary_steps(), Milestone::Released)
                .or_else(|| Self::lagging(self.dependencies(own), Milestone::Serving))
        })
    }

    /// The only wait that outlasts a verdict.
    pub fn wait_for_command(&self) -> Option<Awaited> {
        Self::lagging(self.members.iter().filter(|member| member.reached == Milestone::Migrating), Milestone::Migrated)
    }

    pub fn wait_before_promotion(&self) -> Option<Awaited> {
        Self::lagging(self.with_canary_steps(), Milestone::Tried)
    }

    pub fn runs_command(&self, own: &Member) -> bool {
        self.runner_for(own).is_some_and(|runner| runner.task_id == own.task_id)
    }

    pub fn runners(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| self.runs_command(member))
    }

    /// The member that runs this one's command. None does if any has had the same command already.
    pub fn runner_for(&self, own: &Member) -> Option<&Member> {
        let is_due = self.with_command_of(own).all(|it| it.plan.command.as_ref().is_some_and(|command| command.is_due));
        self.with_command_of(own).next().filter(|_| is_due)
    }

    fn with_command_of(&self, own: &Member) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| own.command_key().is_some() && member.command_key() == own.command_key())
    }

    /// A command runs for all members that have it, so their dependencies count too, as far as those can go first.
    fn needed_by_command(&self, runner: &Member) -> impl Iterator<Item = &Member> {
        let needs_no_command = |member: &Member| {
            self.dependencies(member).chain([member]).all(|it| it.plan.command.as_ref().is_none_or(|it| !it.is_due))
        };
        self.members.iter().filter(|member| member.plan.is_down).filter(move |member| {
            runner.depends_on(member)
                || (self.with_command_of(runner).any(|it| it.depends_on(member)) && needs_no_command(member))
        })
    }

    fn is_needed_by_a_command(&self, own: &Member) -> bool {
        self.runners().any(|runner| self.needed_by_command(runner).any(|needed| needed.task_id == own.task_id))
    }

    fn with_canary_steps(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.plan.has_canary_steps)
    }

    fn dependencies<'a>(&'a self, own: &Member) -> impl Iterator<Item = &'a Member> {
        self.members.iter().filter(|member| own.depends_on(member))
    }

    fn down_before<'a>(&'a self, own: &Member) -> impl Iterator<Item = &'a Member> {
        self.dependencies(own).filter(|member| member.plan.is_down)
    }
}

impl Member {
    fn depends_on(&self, other: &Member) -> bool {
        self.after.contains(&other.service_id)
    }

    fn command_key(&self) -> Option<&str> {
        self.plan.command.as_ref().map(|command| &*command.key)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{super::*, Milestone::*};
    use crate::testing::seeded;

    /// Each is its name, its dependencies and its traits: `down`, `canary`, or a command, with `!` if that has run.
    fn cohort(members: &[(&str, &str, &str)]) -> Cohort {
        let member = |(id, after, traits): &(&str, &str, &str)| {
            let has = |wanted| traits.split(' ').any(|it| it == wanted);
            let command = traits.split(' ').find(|it| !matches!(*it, "" | "down" | "canary"));
            let command = command.map(|it| Command { key: it.replace('!', ""), is_due: !it.contains('!') });
            Member {
                task_id: id.to_string(),
                service_id: id.to_string(),
                after: after.split_whitespace().map(Into::into).collect(),
                reached: Checked,
                plan: Plan { command, is_down: has("down"), has_canary_steps: has("canary"), ..Plan::default() },
            }
        };
        Cohort { members: members.iter().map(member).collect(), ..Cohort::example() }
    }

    /// What the members do side by side, round by round, until none can go on.
    fn rounds(mut cohort: Cohort) -> (Vec<String>, bool) {
        let mut rounds = Vec::new();
        loop {
            let before = cohort.clone();
            let mut round = Vec::new();
            for (own, member) in before.members.iter().zip(&mut cohort.members) {
                let (wait, deed, milestone) = match own.reached {
                    Released => continue,
                    Checked if before.runs_command(own) => (before.wait_before_command(own), "migrate", Migrated),
                    Tried => (before.wait_before_promotion(), "promote", Released),
                    _ if own.plan.has_canary_steps => (before.wait_before_replacing(own), "try", Tried),
                    _ => (before.wait_before_replacing(own), "replace", Released),
                };
                if wait.is_none() {
                    member.reached = milestone;
                    round.push(format!("{deed} {}", own.service_id));
                }
            }
            if round.is_empty() {
                return (rounds, cohort.wait_for_all(Released).is_none());
            }
            rounds.push(round.join(", "));
        }
    }

    fn course(members: &[(&str, &str, &str)]) -> Vec<String> {
        rounds(cohort(members)).0
    }

    #[test]
    fn equal_commands_run_once_and_others_one_at_a_time_before_any_pod_is_replaced() {
        let members = [("a", "", "x"), ("b", "", "x"), ("c", "", "y"), ("d", "a", "")];
        assert_eq!(course(&members), ["migrate a", "migrate c", "replace a, replace b, replace c", "replace d"]);
        assert_eq!(course(&[("a", "", "x"), ("b", "", "x!")]), ["replace a, replace b"]);
    }

    #[test]
    fn a_member_that_is_down_goes_before_a_command_that_depends_on_it() {
        let members = [("db", "", "down"), ("api", "", ""), ("mailer", "", "down"), ("web", "db api", "x")];
        assert_eq!(course(&members), ["replace db", "migrate web", "replace api, replace mailer", "replace web"]);
        // The member that runs the command is not the one that names the dependency.
        let members = [("a", "", "x"), ("db", "", "down"), ("web", "db", "x")];
        assert_eq!(course(&members), ["replace db", "migrate a", "replace a, replace web"]);
        let members = [("api", "", "down x"), ("web", "api", "y")];
        assert_eq!(course(&members), ["migrate api", "replace api", "migrate web", "replace web"]);
    }

    #[test]
    fn canaries_go_before_all_that_serves_and_are_promoted_together() {
        let members = [("api", "", ""), ("job", "", "down"), ("web", "api job", "canary"), ("www", "", "canary")];
        assert_eq!(course(&members), ["replace job, try www", "try web", "promote web, promote www", "replace api"]);
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn no_members_wait_for_each_other(drawn in prop::collection::vec((any::<u8>(), 0..3_usize, 0..5_usize), 1..8)) {
            let mut cohort = cohort(&[]);
            for (at, (edges, kind, command)) in drawn.into_iter().enumerate() {
                let direct = cohort.members.iter().enumerate().filter(|(other, _)| edges & (1 << other) != 0);
                let after = direct.flat_map(|(_, it)| it.after.iter().chain([&it.service_id])).cloned();
                let after = Vec::from_iter(after).join(" ");
                let traits = format!("{} {}", ["", "down", "canary"][kind], ["", "x", "y", "z", "z!"][command]);
                cohort.members.extend(self::cohort(&[(&at.to_string(), &after, &traits)]).members);
            }
            let (rounds, has_ended) = rounds(cohort);
            prop_assert!(has_ended, "{rounds:?}");
            prop_assert!(rounds.iter().all(|round| round.matches("migrate").count() <= 1), "{rounds:?}");
        }
    }
}
