//! The executor in miniature, for one service.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::json;

use super::{
    cluster::{Cluster, content},
    cohort::Place,
    faults::{EffectKind, Fault},
    ledger::Ledger,
};
use crate::{
    compose::entrance::Entrance,
    controller::{Commit, Decision, Stored},
    db::{policies::PolicyState, runs::OwnRun, snapshot::Snapshot},
    handlers::{self, Answer, Drafts, Facts, Input, Need},
    model::{
        answers::{self, Question},
        cohort::{GivenUp, Milestone, Move, News},
        definition::{Definition, Isolation},
        json::merged,
        kind::{Key, Kind},
        outcome::{Code, Outcome},
        run::Cause,
        suspension::Suspension,
        task::Task,
    },
    render::{self, RenderSettings},
    rollout::{
        self, Action, Carryover, Course, Effect, Findings, Goal, JobEffect, Program, Read, Report, Run, Seen, Survey,
        census, job_ending, plan,
    },
    store::{Object, Owner, View},
    testing::{definitions, digest, render_settings},
};

const NAMESPACE: &str = "default";

#[derive(Clone, Default)]
pub struct Sim {
    pub cluster: Cluster,
    pub ledger: Ledger,
    pub has_gateway: bool,
    /// For a `canary` task.
    pub weight: u32,
    /// The service is defined anew with these fields when the next program ends that its task outlasts.
    pub redefinition: Option<&'static str>,
    definition: Option<Definition>,
    /// That of a task which has begun to ship it.
    kept_definition: Option<Definition>,
    /// The ports that anyone may reach, in the tenant's isolated namespace.
    admitted: Vec<u32>,

    // These are about the last task.
    pub effects: Vec<EffectKind>,
    pub steps_taken: BTreeSet<&'static str>,
    pub had_no_way_back: bool,
    /// The task has left a Job behind, which the leader had to remove.
    pub left_a_job: bool,
}

impl Sim {
    /// Defines the service `web`, with these fields in place of its usual ones.
    pub fn define(&mut self, fields: &str) {
        let usual = json!({"id": "web", "image": "a", "replicas": 2, "cpu": 10,
                           "ports": [{"port": 8080, "outer": true}], "http_rules": [{"domain": "a.test"}],
                           "config_files": [{"path": "/a", "content": "a"}]});
        let service = merged(usual, serde_saphyr::from_str(&format!("{{{fields}}}")).unwrap());
        self.definition = Some(definitions(&json!({"services": [service]}).to_string()).remove(0));
    }

    fn settings(&self) -> RenderSettings {
        let gateway = Key { kind: Kind::Gateway, namespace: "edge".into(), name: "public".into() };
        RenderSettings {
            gateway: self.has_gateway.then_some(gateway),
            issuers: vec!["live".into()],
            ..render_settings()
        }
    }

    pub fn has_canary(&self) -> bool {
        self.ledger.state.release().is_some_and(|release| release.canary.is_some())
    }

    pub fn is_open(&self) -> bool {
        self.ledger.state.open
    }

    /// Checks that the cluster has the latest release and nothing else, with all of its pods ready.
    pub fn assert_whole(&mut self) {
        let release = self.ledger.state.release().unwrap();
        let settled = self.cluster.settled().without_claims();
        let mut expected = BTreeMap::new();
        for manifest in render::objects(release, true, &render_settings()) {
            let json = plan::respecting(&manifest, release, self.cluster.get(&manifest.key).as_ref());
            expected.insert(manifest.key, content(&json));
        }
        expected.retain(|key, _| key.kind != Kind::PersistentVolumeClaim);
        // Config that old pods were still reading is left for the next upgrade,
        // and so is the end of a move to a Gateway.
        for spare in settled.objects.keys().filter(|key| !expected.contains_key(*key)) {
            assert!(matches!(spare.kind, Kind::ConfigMap | Kind::Secret | Kind::Ingress), "{spare}");
        }
        for (key, json) in &expected {
            assert_eq!(settled.objects.get(key), Some(json), "{key}");
        }
        let count = release.autoscale.map_or(release.replicas, |rule| rule.min.get().max(2)) as usize;
        let pods = (count > 0).then(|| ((release.revision().unwrap().to_owned(), true), count));
        let of_canary = release.canary.as_ref().map(|it| ((it.pod.revision.clone(), true), it.replicas as usize));
        assert_eq!(settled.pods, pods.into_iter().chain(of_canary).collect());
        assert_eq!(self.ledger.candidate, None);
        assert!(release.network.rule_ports().tcp.iter().all(|(port, _)| self.admitted.contains(&port.get())));
    }

    pub fn run(&mut self, kind: &str, faults: &[(usize, Fault)]) -> Outcome {
        let task = self.begin(kind);
        loop {
            if let Some(outcome) = self.go_on(&task, faults, None) {
                return outcome;
            }
        }
    }

    pub fn begin(&mut self, kind: &str) -> Task {
        let configs = json!({"startup_sequence": "true"});
        let body = json!({"service_id": "web", "tenant_id": "default", "action": "delete", "configs": configs,
                          "command": ["a"], "weight": self.weight, "release": (kind == "rollback").then_some(1)});
        self.effects.clear();
        self.steps_taken.clear();
        self.ledger.waited = Duration::ZERO;
        Task::from_stored(kind, body).unwrap()
    }

    /// Takes the task as far as its next commit between two programs. `place` is that of a cohort's member.
    pub fn go_on(&mut self, task: &Task, faults: &[(usize, Fault)], mut place: Option<&mut Place>) -> Option<Outcome> {
        let stored = self.ledger.decision.as_ref().map(|json| Stored::read(json).unwrap());
        let is_concluding = stored.as_ref().is_some_and(Stored::is_concluding);
        let (outcome, findings) = self.run_program(task, stored, faults, &mut place)?;
        self.left_a_job = self.cluster.delete_jobs();
        if let Some(place) = place.filter(|_| !is_concluding) {
            place.conclude(News::of_outcome(&outcome));
            let (findings, carryover) = Carryover::of_own_work(outcome, findings);
            self.ledger.keep(findings);
            self.ledger.decision = Some(json!(carryover));
            return None;
        }
        self.ledger.finish(findings);
        self.kept_definition = None;
        Some(outcome)
    }

    /// Runs the stored program, or else the one that the handler decides on. `None` if the task is not over by then.
    /// Nothing but the ledger leads from one call to the next, so each is as if a new worker made it.
    fn run_program(
        &mut self,
        task: &Task,
        stored: Option<Stored>,
        faults: &[(usize, Fault)],
        place: &mut Option<&mut Place>,
    ) -> Option<(Outcome, Findings)> {
        let settings = self.settings();
        let decision = match stored {
            None => self.decide(task, None, &settings, place)?,
            Some(Stored::Carryover(carryover)) => self.decide(task, Some(&carryover), &settings, place)?,
            Some(Stored::Program(program)) => Decision::Run(program, Commit::Nothing),
            Some(Stored::Format1(_)) => panic!("no simulated worker stores that"),
        };
        let mut program = match decision {
            Decision::End(outcome, findings) => return Some((outcome, findings)),
            Decision::Run(program, commit) => self.ledger.commit(*program, commit),
        };
        if program.leads_on_after_a_change() && task.takes_definition() && self.kept_definition.is_none() {
            self.kept_definition = self.definition.clone();
        }
        let goal = self.ledger.goal();
        let mut run = Run::new(&program, self.ledger.state.writes.clone(), self.ledger.waited);
        let mut report = None;
        let goes_forward = matches!(program.course, Course::Forward { way_back: Some(_), .. });
        let given_up = place.as_ref().and_then(|place| place.cohort.given_up()).filter(|_| goes_forward);
        let mut interruption = given_up.map(GivenUp::outcome);
        let owner = Owner::new(NAMESPACE, "web");
        loop {
            let view = self.cluster.view();
            let view_of = |wanted: &Owner| if *wanted == owner { view.clone() } else { View::default() };
            let seen = Seen {
                goal: goal.as_ref(),
                owner: Some(&owner),
                view: &view,
                view_of: &view_of,
                settings: &settings,
                waited: self.ledger.waited,
                interruption: interruption.as_ref(),
            };
            self.steps_taken.extend(program.steps.get(run.cursor).map(<&str>::from));
            let effect = rollout::advance(&program, &mut run, report.take(), &seen);
            let fault = faults.iter().find(|(at, _)| *at == self.effects.len()).map(|(_, fault)| *fault);
            self.effects.push(EffectKind::of(&effect));
            assert!(self.effects.len() < 1000, "the task never ends");

            report = match (effect, fault) {
                (effect, Some(Fault::Die { writes_first })) => {
                    if let Effect::Write(actions) = effect {
                        self.write(actions.into_iter().take(writes_first), goal.as_ref(), &mut run);
                    }
                    // Kubernetes goes on while the lease runs out.
                    self.cluster.tick();
                    return None;
                }
                (effect, Some(Fault::Refuse)) if Fault::Refuse.can_strike(EffectKind::of(&effect)) => {
                    self.had_no_way_back = program.way_back_at(run.cursor).is_none();
                    if let Effect::Write(mut actions) = effect {
                        actions.pop();
                        self.write(actions, goal.as_ref(), &mut run);
                    }
                    Some(Report::Failed(Outcome::failed(Code::ClusterRefused, "no")))
                }
                (Effect::Wait(_), Some(Fault::Cut)) => {
                    interruption = Some(Outcome::cancelled("cancelled"));
                    None
                }
                (Effect::Proceed, _) => None,
                (Effect::Write(actions), _) => {
                    self.write(actions, goal.as_ref(), &mut run);
                    Some(Report::Done)
                }
                (Effect::Read(read), _) => Some(self.read(read)),
                (Effect::Wait(wait), _) => {
                    assert!(!wait.look_again_in.is_zero(), "the wait would spin");
                    self.ledger.waited += wait.look_again_in.min(Duration::from_secs(1));
                    self.cluster.tick();
                    None
                }
                (Effect::Sleep(_) | Effect::Poll(_), _) => Some(Report::Done),
                (Effect::LetDependantsGo, _) => {
                    place.iter_mut().for_each(|place| place.tell(News::reached(Milestone::Serving, None)));
                    Some(Report::Done)
                }
                (Effect::Checkpoint(cursor), _) => {
                    program.move_cursor(cursor, self.ledger.waited, &run.stragglers);
                    self.ledger.decision = Some(json!(program));
                    self.ledger.state.writes = run.writes().to_vec();
                    Some(Report::Done)
                }
                (Effect::Fail { outcome, .. }, _) => Some(Report::Failed(outcome)),
                (Effect::Job(effect), _) => Some(self.follow_job(effect, &mut program, &run)),
                (Effect::DecideAgain(findings, carryover), _) => {
                    self.ledger.end_program(&program, findings, carryover);
                    if let Some(fields) = self.redefinition.take() {
                        self.define(fields);
                    }
                    return None;
                }
                (Effect::End(outcome), _) => return Some((outcome, run.findings)),
            };
            if matches!(fault, Some(Fault::Repeat)) {
                report = None;
            }
        }
    }

    fn follow_job(&mut self, effect: JobEffect, program: &mut Program, run: &Run) -> Report {
        match effect {
            JobEffect::PassOnOutput(_) => return Report::Output { is_news: false },
            JobEffect::RecordStart(started) => program.record_job(run.cursor + 1, |plan| plan.started = Some(started)),
            JobEffect::RecordPod(uid) => program.record_job(run.cursor, |plan| plan.choose_pod(uid)),
            JobEffect::RecordEnd(cut) => program.record_job(run.cursor + 1, |plan| {
                let view = self.cluster.view();
                let job = self.cluster.get(&plan.key);
                let pod = view.pod_of_job(&plan.started.as_ref().unwrap().uid);
                let (outcome, _) = job_ending::judge(plan.cause, job.as_ref().and_then(Object::job), pod, cut);
                if outcome.state.is_good() {
                    let own = OwnRun {
                        template: plan.template.clone(),
                        message: "ran".into(),
                        output: String::new(),
                        digests: None,
                    };
                    self.ledger.preparation.own_runs.push(own);
                    if plan.cause == Cause::ReleaseCommand {
                        self.ledger.preparation.template.clone_from(&plan.template);
                    }
                }
                plan.outcome = Some(outcome);
            }),
        }
        self.ledger.store(program);
        Report::Done
    }

    /// `None` if a member has turned to its cohort instead.
    fn decide(
        &self,
        task: &Task,
        carryover: Option<&Carryover>,
        settings: &RenderSettings,
        place: &mut Option<&mut Place>,
    ) -> Option<Decision> {
        let definition = self.kept_definition.as_ref().or(self.definition.as_ref());
        let mut service = Snapshot::of(definition.unwrap().clone(), self.ledger.read());
        service.policy = PolicyState {
            is_set: true,
            is_applied: true,
            is_current: self.ledger.state.open,
            isolation: Some(Isolation::Strict),
            ..Default::default()
        };
        let view = self.cluster.view();
        let mut facts = Facts { pod_dns: Some(None), namespace: Some(Some(NAMESPACE.into())), ..Facts::default() };
        let drafts = Drafts::default();
        loop {
            let input = Input {
                task_id: "t",
                is_member: false,
                seat: place.as_ref().map(|place| place.seat()),
                is_dry_run: false,
                queued_for: None,
                suspension: matches!(task, Task::Suspend(_)).then_some(Suspension::InForce),
                carryover,
                service: &service,
                view: &view,
                settings,
                now: self.cluster.now(),
                facts: &facts,
                drafts: &drafts,
            };
            match (handlers::ask(task, &input), &mut *place) {
                (Answer::Decided(decision), _) => return Some(decision),
                (Answer::Needs(need), _) => self.meet(need, &mut facts),
                (Answer::Moves(step), Some(place)) => {
                    match step {
                        Move::Tell(news) => place.tell(news),
                        Move::Await(awaited) => *place.awaited = Some(awaited),
                    }
                    return None;
                }
                (other, _) => panic!("{other:?}"),
            }
        }
    }

    pub fn meet(&self, need: Need, facts: &mut Facts) {
        match need {
            Need::Entrance { of, .. } => {
                let gateway = serde_json::from_value(json!({"allowedListeners": {"namespaces": {"from": "All"}}})).ok();
                let issued = of.network.http_rules.iter().filter(|rule| rule.issuer.is_some());
                let unissued = issued.map(|rule| rule.domain.clone()).collect();
                facts.entrance = Some(Ok(Entrance { gateway, unissued, ..Entrance::default() }));
            }
            Need::Dependencies { candidates, .. } => facts.unready_dependencies = Some(candidates),
            // A dependency is starting until the task first reads of it, and has then been given up.
            Need::StartingDependencies { .. } => {
                let all = self.definition.iter().flat_map(|definition| &definition.service.depends_on);
                let starting = all.filter(|_| self.ledger.waited.is_zero()).map(ToString::to_string);
                facts.starting_dependencies = Some(starting.collect());
            }
            Need::Answers(questions) => facts.answers = Some(self.answers(questions)),
            Need::NamespaceRefusal { .. } => facts.namespace_refusal = Some(None),
            Need::Siblings { of, .. } => {
                let moved = json!([{"domain": "moved.test", "path": "/"}]);
                let identity = merged(json!(of), json!({"service_id": "sibling", "name": "sibling"}));
                let sibling =
                    json!({"identity": identity, "defined": [], "latest": moved, "stable": [], "attachments": {}});
                let siblings = json!({"defined": moved, "elsewhere": [], "others": [sibling], "sharers": {}});
                facts.siblings = Some(serde_json::from_value(siblings).unwrap());
            }
            Need::IsSomeoneElses(_) => facts.is_someone_elses = Some(false),
            Need::AppFault { .. } => facts.app_fault = Some(None),
            Need::EarlierRelease => facts.earlier_release = Some(None),
            Need::Refusal(_) => facts.refusal = Some(None),
            Need::Dependants => facts.dependants = Some(Vec::new()),
            Need::VolumeUsers => facts.volume_users = Some(Vec::new()),
            Need::Room { .. } => facts.room = Some(Default::default()),
            Need::UnsealableSecrets => facts.unsealable_secrets = Some(Vec::new()),
            Need::Exports { .. } => facts.exports = Some(Default::default()),
            Need::Surroundings { spec, .. } => {
                let missing = Outcome::failed(Code::MissingConfig, "the namespace has no Secrets");
                facts.surroundings = Some(spec.borrowed_values().is_empty().then(Default::default).ok_or(missing));
            }
            Need::BudgetObstacle { .. } => facts.budget_obstacle = Some(None),
            Need::Preparation => facts.preparation = Some(self.ledger.preparation.clone()),
            Need::Lookups(tags) => {
                facts.lookups = Some(tags.images.into_iter().map(|image| (image, Ok(digest(0)))).collect());
            }
            Need::Release(number) => facts.release = Some(self.ledger.release(number)),
            Need::GoodRelease(number) => {
                let good = self.ledger.releases.iter().rfind(|release| release.good && release.number <= number);
                facts.good_release = Some(good.cloned());
            }
            other => panic!("{other:?}"),
        }
    }

    fn write(&mut self, actions: impl IntoIterator<Item = Action>, goal: Option<&Goal>, run: &mut Run) {
        for action in actions {
            match action {
                Action::Apply(manifest) => {
                    let json =
                        plan::respecting(&manifest, &goal.unwrap().release, self.cluster.get(&manifest.key).as_ref());
                    run.record_write(plan::write_of_apply(&self.cluster.apply(&manifest.key, json), &manifest));
                }
                Action::Empty(manifest) => {
                    let answer = self.cluster.apply(&manifest.key, manifest.json.clone());
                    run.record_write(plan::write_of_apply(&answer, &manifest));
                }
                Action::SetCount { manifest, from } => {
                    let count = census::replicas(&goal.unwrap().release, self.cluster.get(&manifest.key).as_ref());
                    let answer = self.cluster.set_count(&manifest.key, count);
                    run.record_write(plan::write_of_count(&answer, &manifest, from, run.writes()));
                }
                Action::LowerCount { workload, to } => _ = self.cluster.set_count(&workload, to),
                Action::Delete(object) => {
                    self.cluster.delete(&object.key, object.key.kind.is_workload());
                    run.record_deletion(&object.key, &object.uid);
                }
                Action::Abandon(object) => {
                    self.cluster.delete(&object.key, false);
                    run.record_deletion(&object.key, &object.uid);
                }
                Action::DeleteNamespace { .. } => self.cluster.has_namespace = false,
                Action::CreateJob(objects) => {
                    for manifest in objects.claims.into_iter().chain([objects.job]).chain(objects.config) {
                        if self.cluster.get(&manifest.key).is_none() {
                            self.cluster.apply(&manifest.key, manifest.json);
                        }
                    }
                }
                Action::ResumeJob(job) => self.cluster.resume(&job.key),
                Action::LetThrough { pod, .. } => self.cluster.let_through(&pod),
                Action::DeleteJob(job) => {
                    self.cluster.delete_jobs();
                    run.note_gone(&job.uid);
                }
                Action::Grow { claim, size } => self.cluster.grow(&claim.key, &size),
                Action::Nudge { .. }
                | Action::DeleteReplicaSets(_)
                | Action::EditCredentials(_)
                | Action::ApplyPolicy
                | Action::HaveFollow(_)
                | Action::RemovePolicy => {}
                Action::Admit { ports, .. } => self.admitted = ports.tcp.iter().map(|(port, _)| port.get()).collect(),
            }
        }
    }

    /// The pods of the image `broken` are up, and answer 500.
    fn answers(&self, questions: Vec<(Key, Question)>) -> Vec<answers::Answer> {
        let answer = |(pod, question): (Key, Question)| {
            let image = self.cluster.objects[&pod]["spec"]["containers"][0]["image"].as_str().unwrap();
            answers::Answer { status: Some(if image.starts_with("broken") { 500 } else { 200 }), pod, question }
        };
        questions.into_iter().map(answer).collect()
    }

    fn read(&self, read: Read) -> Report {
        let created = || Vec::from_iter(self.cluster.has_namespace.then(|| (NAMESPACE.to_owned(), "uid".to_owned())));
        match read {
            Read::Warning(_) => Report::Warning(None),
            Read::Dependencies | Read::StartingDependencies { .. } => Report::Dependencies(Vec::new()),
            Read::Survey(clean_up) => Report::Survey(Survey {
                own: [NAMESPACE.into()].into(),
                foreign: BTreeSet::new(),
                created: if clean_up.tenant.is_some() { created() } else { Vec::new() },
            }),
            Read::Objects(selection) => {
                Report::Objects(self.cluster.view().0.into_iter().filter(|it| selection.includes(it)).collect())
            }
            Read::Answers(questions) => Report::Answers(self.answers(questions)),
            Read::Occupied(_) => Report::Occupied(Default::default()),
            Read::Namespaces(_) => Report::Namespaces(created().into_iter().map(|(_, uid)| uid).collect()),
        }
    }
}
