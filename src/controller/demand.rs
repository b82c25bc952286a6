//! The most room that a change takes on its way, so that one which would get stuck halfway is refused at its start.

use serde_json::Value;

use crate::{
    model::{
        definition::ServiceKind,
        kind::Kind,
        outcome::{Code, Outcome},
        quota::{
            self,
            room::{self, Amounts, Limit, Room},
        },
        release::Release,
        text,
    },
    render::{self, RenderSettings},
};

/// Less than any unit, and more than a sum of floats errs by.
const TOLERANCE: f64 = 1e-4;

/// How many pods of each release there are at one moment.
#[derive(Clone, Copy, Default)]
struct Mix {
    old: u32,
    new: u32,
}

pub struct Demand<'a> {
    from: &'a Release,
    to: &'a Release,
    stages: Vec<(String, Mix)>,
    /// If even this lacks room, nothing has happened by the time that shows. Room may come meanwhile, so the cluster
    /// is left to judge it.
    harmless: Mix,
    /// What the change adds of objects other than pods.
    objects: Amounts,
}

impl<'a> Demand<'a> {
    /// For `old` pods that `new` ones replace. Going back makes do without room for a further pod.
    pub fn of_replacement(from: &'a Release, old: u32, to: &'a Release, new: u32, goes_back: bool) -> Self {
        let mut demand = Self::none(from, to);
        demand.add("its pods", 0, new);
        if !goes_back && new > 0 {
            demand.add_check(0, new);
        }
        if to.recreates() || new == 0 {
            return demand;
        }
        if goes_back || to.identity.kind == ServiceKind::Stateful {
            demand.add("its first new pod", old.min(new).saturating_sub(1), 1);
        } else {
            demand.harmless = Mix { old: old.min(new), new: 1 };
            demand.add_rolling("its rollout", old, new);
        }
        demand
    }

    /// For a canary that has these weights in turn, beside `stable` pods.
    pub fn of_canary(from: &'a Release, stable: u32, to: &'a Release, weights: impl Iterator<Item = u32>) -> Self {
        let mut demand = Self::none(from, to);
        for weight in weights {
            let pods = from.canary_replicas(stable, weight);
            demand.add(&format!("its canary at {weight}%"), stable, pods);
            demand.add_check(stable, pods);
        }
        demand
    }

    /// For a member of an app. By the time that its first pod is refused, other members may have done their part.
    pub fn with_nothing_harmless(self) -> Self {
        Self { harmless: Mix::default(), ..self }
    }

    /// A promotion removes the canary first if it must, so it needs the room of any rollout.
    pub fn with_promotion(mut self, stable: u32, in_the_end: u32) -> Self {
        self.add_rolling("its promotion", stable, stable);
        self.add("its pods", 0, in_the_end);
        self
    }

    /// For a change that makes some of its objects only after its pods have taken traffic.
    pub fn with_objects(mut self, settings: &RenderSettings) -> Self {
        for (release, sign) in [(self.to, 1.0), (&self.from.without_canary(), -1.0)] {
            for manifest in render::objects(release, true, settings) {
                let taken = room::of_object(manifest.key.kind, &manifest.json);
                room::add(&mut self.objects, taken.into_iter().map(|(name, amount)| (name, sign * amount)).collect());
            }
        }
        self.objects.retain(|_, amount| *amount > 0.0);
        self
    }

    fn none(from: &'a Release, to: &'a Release) -> Self {
        Self { from, to, stages: Vec::new(), harmless: Mix::default(), objects: Amounts::new() }
    }

    fn add(&mut self, stage: &str, old: u32, new: u32) {
        self.stages.push((stage.into(), Mix { old, new }));
    }

    /// A check's pod is like a new one, and it has a Service.
    fn add_check(&mut self, old: u32, new: u32) {
        if self.to.commands.check.is_some() {
            self.add("its pods and its check", old, new + 1);
            self.objects = room::of_object(Kind::Service, &Value::Null);
        }
    }

    /// An old pod goes only once there is a ready one too many. In between these three moments the room changes evenly.
    fn add_rolling(&mut self, stage: &str, old: u32, new: u32) {
        for started in [1, new.saturating_sub(old) + 1, new].map(|count| count.min(new)) {
            self.add(stage, old.min(new - started + 1), started);
        }
    }

    fn of_pods(&self, defaults: &Amounts) -> [Amounts; 2] {
        [self.from, self.to]
            .map(|release| release.pod.as_ref().map(|pod| room::of_pod(&pod.template, defaults)).unwrap_or_default())
    }

    /// Whether no quota could make it stop halfway. That is so for most upgrades, and saves reading any.
    pub fn is_harmless(&self) -> bool {
        let [old, new] = self.of_pods(&Amounts::new());
        let pods = |mix: &Mix| mix.old + mix.new;
        old == new && self.objects.is_empty() && self.stages.iter().all(|(_, mix)| pods(mix) <= pods(&self.harmless))
    }

    pub fn check(&self, room: &Room) -> Result<(), Outcome> {
        let [old, new] = self.of_pods(&room.defaults);
        for (stage, mix) in &self.stages {
            let lack = |limit: &Limit| {
                let need =
                    |mix: Mix| limit.share_of(&old) * f64::from(mix.old) + limit.share_of(&new) * f64::from(mix.new);
                let is_harmless = need(*mix) <= need(self.harmless) + TOLERANCE;
                if is_harmless { 0.0 } else { need(*mix) + limit.share_of(&room.held_by_others) - limit.hard }
            };
            let pods = match mix.old {
                0 => text::count(mix.new, "new pod"),
                old => format!("{} beside {}", text::count(mix.new, "new pod"), text::count(old, "old one")),
            };
            refuse_any(room, lack, Code::PodsForbidden, &format!("{stage} ({pods})"))?;
        }
        let lack = |limit: &Limit| match limit.share_of(&self.objects) {
            0.0 => 0.0,
            added => added + limit.used - limit.hard,
        };
        refuse_any(room, lack, Code::ClusterRefused, "its new objects")
    }
}

/// How much more `new` pods of one release take than `old` pods of another, of each resource that they take more of.
pub fn growth(from: &Release, old: u32, to: &Release, new: u32) -> Amounts {
    let [before, mut after] = Demand::none(from, to).of_pods(&Amounts::new());
    for (name, amount) in &mut after {
        *amount = *amount * f64::from(new) - before.get(name).unwrap_or(&0.0) * f64::from(old);
    }
    after.retain(|_, amount| *amount > TOLERANCE);
    after
}

fn refuse_any(room: &Room, lack: impl Fn(&Limit) -> f64, code: Code, subject: &str) -> Result<(), Outcome> {
    let lacking = room.limits.iter().map(|limit| (limit, lack(limit))).filter(|(_, lack)| *lack > TOLERANCE);
    let words =
        |(limit, lack): (&Limit, f64)| format!("{} (quota {})", quota::in_words(&limit.resource, lack), limit.quota);
    let lacks = Vec::from_iter(lacking.map(words));
    if lacks.is_empty() {
        return Ok(());
    }
    let message = format!("the change could not finish: for {subject}, the quota is short by {}", text::list(lacks));
    Err(Outcome::failed(code, message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{definitions, release, render_settings};

    fn service(fields: &str) -> Release {
        release(
            &definitions(&format!("services: [{{id: a, image: a, ports: [{{port: 80, outer: true}}], {fields}}}]"))[0],
        )
    }

    fn refusal(demand: &Demand, hard: Value) -> Option<String> {
        let limits = Limit::all_of(&json!({"metadata": {"name": "q"}, "spec": {"hard": hard}}));
        let refusal = demand.check(&Room { limits, ..Room::default() }).err()?;
        Some(refusal.message.replace("the change could not finish: for ", "").replace(" (quota q)", ""))
    }

    #[test]
    fn a_rollout_needs_room_for_its_last_pod_beside_an_old_one() {
        let (small, large) = (service("cpu: 100"), service("cpu: 300"));
        let growing = Demand::of_replacement(&small, 3, &large, 3, false);
        assert_eq!(refusal(&growing, json!({"limits.cpu": "1"})), None);
        let expected = "its rollout (3 new pods beside 1 old one), the quota is short by 100m of limits.cpu";
        assert_eq!(refusal(&growing, json!({"limits.cpu": "900m"})).unwrap(), expected);
        assert_eq!(refusal(&Demand::of_replacement(&small, 3, &large, 3, true), json!({"limits.cpu": "900m"})), None);

        assert!(Demand::of_replacement(&small, 3, &small, 3, false).is_harmless());
        assert_eq!(refusal(&Demand::of_replacement(&large, 3, &small, 3, false), json!({"limits.cpu": "0"})), None);
        assert!(refusal(&Demand::of_replacement(&small, 2, &small, 4, false), json!({"pods": "4"})).is_some());
    }

    #[test]
    fn a_check_needs_room_beside_the_new_pods() {
        let (old, new) = (service("kind: stateful"), service("kind: stateful, check_command: [a]"));
        let demand = Demand::of_replacement(&old, 2, &new, 2, false);
        assert_eq!(refusal(&demand, json!({"pods": "3", "services": "1"})), None);
        assert!(refusal(&demand, json!({"pods": "2"})).unwrap().starts_with("its pods and its check"));
        assert!(refusal(&demand, json!({"services": "0"})).unwrap().starts_with("its new objects"));
    }

    #[test]
    fn no_pod_makes_way_for_one_that_does_not_fit() {
        for fields in ["kind: stateful", "strategy: recreate"] {
            let [small, large] = [64, 128].map(|memory| service(&format!("memory: {memory}, {fields}")));
            let demand = Demand::of_replacement(&small, 2, &large, 2, false);
            assert_eq!(refusal(&demand, json!({"memory": "256Mi"})), None);
            let expected = "its pods (2 new pods), the quota is short by 56Mi of memory";
            assert_eq!(refusal(&demand, json!({"memory": "200Mi"})).unwrap(), expected);
        }
    }

    #[test]
    fn a_canary_needs_room_at_each_step_and_for_what_follows_its_promotion() {
        let (stable, next) = (service(""), service("tcp_rules: [{port: 80}]"));
        let steps = |in_the_end| {
            let demand = Demand::of_canary(&stable, 2, &next, [10, 50].into_iter());
            demand.with_promotion(2, in_the_end).with_objects(&render_settings())
        };
        assert_eq!(refusal(&steps(2), json!({"pods": "4"})), None);
        assert!(refusal(&steps(2), json!({"pods": "3"})).unwrap().starts_with("its canary at 50%"));
        assert!(refusal(&steps(5), json!({"pods": "4"})).unwrap().starts_with("its pods"));
        let expected = "its new objects, the quota is short by 1 of services.nodeports";
        assert_eq!(refusal(&steps(2), json!({"services.nodeports": "0"})).unwrap(), expected);
    }
}
