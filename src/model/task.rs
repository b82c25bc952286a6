//! The task types, and what follows from each.

mod bodies;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, EnumDiscriminants, EnumString, IntoStaticStr, VariantArray, VariantNames};

pub use self::bodies::{
    Abort, ApplyEnv, ApplyRule, Canary, Cancel, Group, GroupRollback, HorizontalScaling, Lifecycle, RegistryAction,
    RegistryAuth, Rollback, Run, Target, TenantTarget, VerticalScaling,
};
use super::{definition::check_command, keyring::Keyring, name::Id};

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, EnumDiscriminants)]
#[serde(tag = "type", content = "body", rename_all = "snake_case")]
#[strum_discriminants(
    name(TaskType),
    derive(Display, EnumString, IntoStaticStr, VariantArray, VariantNames),
    strum(serialize_all = "snake_case")
)]
pub enum Task {
    Start(Lifecycle),
    Stop(Lifecycle),
    Restart(Lifecycle),
    RollingUpgrade(Lifecycle),
    HorizontalScaling(HorizontalScaling),
    VerticalScaling(VerticalScaling),
    ApplyRule(ApplyRule),
    ApplyPluginConfig(Target),
    /// Takes only the variables and config files, and runs no release command.
    ApplyEnv(ApplyEnv),
    Refreshhpa(Target),
    Rollback(Rollback),
    GroupStart(Group),
    GroupStop(Group),
    GroupUpgrade(Group),
    /// Brings back an earlier release of an app, for all of its members or for none.
    GroupRollback(GroupRollback),
    ApplyRegistryAuthSecret(RegistryAuth),
    ServiceGc(Target),
    DeleteTenant(TenantTarget),
    /// Puts a service back as it was released, and takes nothing from its definition.
    Converge(Target),
    /// A `tenant_id` alone stands for all of that tenant's services that have a release, open or closed.
    GroupConverge(Group),
    /// Gives a tenant's namespace its labels, quota and isolation.
    ApplyTenant(TenantTarget),
    /// Runs a command beside a service, with its stable release. Once that has begun, the service's line goes on.
    Run(Run),
    /// Puts the definition's pod beside the stable one, and gives it a share of the traffic.
    Canary(Canary),
    /// Makes the canary's pod the stable one.
    Promote(Target),
    /// Takes the canary out of traffic, and removes it.
    Abort(Abort),
    /// Ends all of a tenant's pods, runs and schedules, and keeps its data and domains.
    SuspendTenant(TenantTarget),
    /// Opens what was open and has not been stopped since, as it was released.
    ResumeTenant(TenantTarget),
    /// A member of `suspend_tenant`. It does nothing unless the tenant is suspended.
    Suspend(Target),
    /// A member of `resume_tenant`.
    Resume(Target),
    /// Cancels another task, without waiting in line.
    Cancel(Cancel),
}

/// What a task is ordered against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// It stands in its service's line.
    Service,
    /// It runs after its tenant's earlier tasks, and before the later ones.
    Tenant,
    /// It ends when its members have.
    Group,
}

/// When a task ends the waiting of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Precedence {
    Always,
    /// If no other service depends on its service.
    IfUnused,
    /// If it passes its own guards, and has something to do.
    IfValid,
    /// If it also releases something else than they do.
    IfDifferent,
}

impl TaskType {
    pub const NAMES: &[&str] = <Self as VariantNames>::VARIANTS;
    pub const ALL: &[Self] = <Self as VariantArray>::VARIANTS;

    /// Whether its success makes up for any earlier failure of its service.
    pub fn mends_failures(self) -> bool {
        use TaskType::*;
        matches!(self, Start | Restart | RollingUpgrade | ApplyEnv | Rollback | Promote | Stop | ServiceGc)
    }

    pub fn precedence(self) -> Option<Precedence> {
        match self {
            Self::Stop | Self::Suspend | Self::DeleteTenant => Some(Precedence::Always),
            Self::ServiceGc => Some(Precedence::IfUnused),
            Self::Rollback | Self::Abort => Some(Precedence::IfValid),
            Self::RollingUpgrade => Some(Precedence::IfDifferent),
            Self::Start
            | Self::Restart
            | Self::HorizontalScaling
            | Self::VerticalScaling
            | Self::ApplyRule
            | Self::ApplyPluginConfig
            | Self::ApplyEnv
            | Self::Refreshhpa
            | Self::GroupStart
            | Self::GroupStop
            | Self::GroupUpgrade
            | Self::GroupRollback
            | Self::GroupConverge
            | Self::ApplyRegistryAuthSecret
            | Self::ApplyTenant
            | Self::Run
            | Self::Canary
            | Self::Promote
            | Self::Cancel
            | Self::SuspendTenant
            | Self::ResumeTenant
            | Self::Resume
            | Self::Converge => None,
        }
    }
}

impl Task {
    /// Reads a body as the given type. The error names the field.
    pub fn from_body(kind: TaskType, mut body: Value) -> Result<Self, String> {
        fn typed<T: for<'de> Deserialize<'de>>(body: Value) -> Result<T, String> {
            serde_path_to_error::deserialize(body).map_err(|error| match &*error.path().to_string() {
                "." => format!("body: {}", error.inner()),
                path => format!("body.{path}: {}", error.inner()),
            })
        }
        if !body.is_object() {
            return Err("body: expected an object".into());
        }
        drop_absent(&mut body);
        // Services that are named by their ids leave nothing for an app to stand for.
        if let Some(fields) = body.as_object_mut().filter(|_| kind != TaskType::GroupRollback)
            && fields.contains_key(if kind == TaskType::ApplyEnv { "service_id" } else { "services" })
        {
            fields.remove("app");
        }
        let task = match kind {
            TaskType::Start => Self::Start(typed(body)?),
            TaskType::Stop => Self::Stop(typed(body)?),
            TaskType::Restart => Self::Restart(typed(body)?),
            TaskType::RollingUpgrade => Self::RollingUpgrade(typed(body)?),
            TaskType::HorizontalScaling => Self::HorizontalScaling(typed(body)?),
            TaskType::VerticalScaling => Self::VerticalScaling(typed(body)?),
            TaskType::ApplyRule => Self::ApplyRule(typed(body)?),
            TaskType::ApplyPluginConfig => Self::ApplyPluginConfig(typed(body)?),
            TaskType::ApplyEnv => Self::ApplyEnv(typed(body)?),
            TaskType::Refreshhpa => Self::Refreshhpa(typed(body)?),
            TaskType::Rollback => Self::Rollback(typed(body)?),
            TaskType::GroupStart => Self::GroupStart(typed(body)?),
            TaskType::GroupStop => Self::GroupStop(typed(body)?),
            TaskType::GroupUpgrade => Self::GroupUpgrade(typed(body)?),
            TaskType::GroupRollback => Self::GroupRollback(typed(body)?),
            TaskType::ApplyRegistryAuthSecret => Self::ApplyRegistryAuthSecret(typed(body)?),
            TaskType::ServiceGc => Self::ServiceGc(typed(body)?),
            TaskType::DeleteTenant => Self::DeleteTenant(typed(body)?),
            TaskType::ApplyTenant => Self::ApplyTenant(typed(body)?),
            TaskType::Converge => Self::Converge(typed(body)?),
            TaskType::GroupConverge => Self::GroupConverge(typed(body)?),
            TaskType::Run => Self::Run(typed(body)?),
            TaskType::Canary => Self::Canary(typed(body)?),
            TaskType::Promote => Self::Promote(typed(body)?),
            TaskType::Abort => Self::Abort(typed(body)?),
            TaskType::SuspendTenant => Self::SuspendTenant(typed(body)?),
            TaskType::ResumeTenant => Self::ResumeTenant(typed(body)?),
            TaskType::Suspend => Self::Suspend(typed(body)?),
            TaskType::Resume => Self::Resume(typed(body)?),
            TaskType::Cancel => Self::Cancel(typed(body)?),
        };
        if let Self::Run(run) = &task {
            check_command("body.command", &run.command).map_err(|mistake| mistake.to_string())?;
        }
        if !task.takes_definition() && task.required_version().is_some() {
            return Err(format!("body.if_version: with `current`, a {kind} takes no version from SQL"));
        }
        match task.missing() {
            Some(fields) => Err(format!("body: missing {fields}")),
            None => Ok(task),
        }
    }

    pub fn from_stored(kind: &str, body: Value) -> Result<Self, String> {
        Self::from_body(kind.parse().map_err(|_| "unknown type")?, body)
    }

    /// Whether a task behind it can end its waiting. Only `cancel` cuts a removal or a `run` short.
    pub fn yields(&self) -> bool {
        let is_removal = matches!(self.kind().precedence(), Some(Precedence::Always | Precedence::IfUnused));
        self.scope() == Scope::Service && !is_removal && self.kind() != TaskType::Run
    }

    fn missing(&self) -> Option<&'static str> {
        match self {
            _ if self.app().is_some() && self.ids().1.is_none() => Some("`tenant_id`, which an `app` needs"),
            Self::ApplyEnv(ApplyEnv { service_id: None, app: None, .. }) => {
                Some("`service_id`, or `tenant_id` with `app`")
            }
            Self::ApplyRule(ApplyRule { service_id: None, certificate_id: None, .. }) => {
                Some("`service_id` or `certificate_id`")
            }
            Self::GroupStart(group)
            | Self::GroupStop(group)
            | Self::GroupUpgrade(group)
            | Self::GroupConverge(group) => {
                (group.services.is_none() && group.tenant_id.is_none()).then_some("`services` or `tenant_id`")
            }
            Self::ApplyRegistryAuthSecret(auth) if auth.action == RegistryAction::Apply => {
                let is_whole = auth.domain.is_some() && auth.username.is_some() && auth.password.is_some();
                if is_whole { None } else { Some("one of `domain`, `username` and `password`") }
            }
            _ => None,
        }
    }

    pub fn kind(&self) -> TaskType {
        self.into()
    }

    pub fn body(&self) -> Value {
        let mut body = serde_json::json!(self)["body"].take();
        drop_absent(&mut body);
        body
    }

    /// The body without its password, and the password.
    pub fn body_and_password(&self) -> (Value, Option<Value>) {
        let mut body = self.body();
        let password = body.as_object_mut().and_then(|body| body.remove("password"));
        (body, password)
    }

    pub fn has_plain_password(&self) -> bool {
        matches!(self, Self::ApplyRegistryAuthSecret(auth) if auth.password.is_some() && auth.sealed != Some(true))
    }

    /// The task as it is stored under these keys. `None` if sealing would change nothing.
    pub fn to_sealed(&self, keys: &Keyring) -> Result<Option<Self>, age::EncryptError> {
        let Self::ApplyRegistryAuthSecret(auth) = self else { return Ok(None) };
        let Some(password) = &auth.password else { return Ok(None) };
        if !self.has_plain_password() || !keys.seals() {
            return Ok(None);
        }
        let Some(password) = keys.seal(&auth.tenant_id, password)? else { return Ok(None) };
        let sealed = RegistryAuth { password: Some(password), sealed: Some(true), ..auth.clone() };
        Ok(Some(Self::ApplyRegistryAuthSecret(sealed)))
    }

    /// Whether it takes all of its service's definition.
    pub fn takes_definition(&self) -> bool {
        match self {
            Self::Start(body) | Self::Restart(body) => !body.current,
            _ => matches!(self, Self::RollingUpgrade(_) | Self::Canary(_)),
        }
    }

    /// Whether all that it is for is to make pods. Others may come to make some too.
    pub fn is_for_pods(&self) -> bool {
        use TaskType::*;
        matches!(self.kind(), Start | Restart | RollingUpgrade | Canary | Run | Resume)
    }

    /// Whether its tenant is suspended from this task on, if the task says so.
    pub fn sets_suspension(&self) -> Option<bool> {
        match self {
            Self::SuspendTenant(_) => Some(true),
            Self::ResumeTenant(_) => Some(false),
            _ => None,
        }
    }

    /// The `if_version` of a task that takes all of its service's definition.
    pub fn required_version(&self) -> Option<&str> {
        match self {
            Self::Start(body) | Self::Restart(body) | Self::RollingUpgrade(body) => body.if_version.as_deref(),
            Self::Canary(body) => body.if_version.as_deref(),
            _ => None,
        }
    }

    /// The service and the tenant that the body names.
    pub fn ids(&self) -> (Option<&Id>, Option<&Id>) {
        match self {
            Self::Start(body) | Self::Stop(body) | Self::Restart(body) | Self::RollingUpgrade(body) => {
                (Some(&body.service_id), body.tenant_id.as_ref())
            }
            Self::ApplyPluginConfig(body)
            | Self::Refreshhpa(body)
            | Self::ServiceGc(body)
            | Self::Converge(body)
            | Self::Suspend(body)
            | Self::Resume(body)
            | Self::Promote(body) => (Some(&body.service_id), body.tenant_id.as_ref()),
            Self::HorizontalScaling(body) => (Some(&body.service_id), body.tenant_id.as_ref()),
            Self::VerticalScaling(body) => (Some(&body.service_id), body.tenant_id.as_ref()),
            Self::Rollback(body) => (Some(&body.service_id), body.tenant_id.as_ref()),
            Self::Run(body) => (Some(&body.service_id), body.tenant_id.as_ref()),
            Self::Canary(body) => (Some(&body.service_id), body.tenant_id.as_ref()),
            Self::Abort(body) => (Some(&body.service_id), body.tenant_id.as_ref()),
            Self::ApplyRule(body) => (body.service_id.as_ref(), body.tenant_id.as_ref()),
            Self::ApplyEnv(body) => (body.service_id.as_ref(), body.tenant_id.as_ref()),
            Self::GroupRollback(body) => (None, Some(&body.tenant_id)),
            Self::GroupStart(body) | Self::GroupStop(body) | Self::GroupUpgrade(body) | Self::GroupConverge(body) => {
                (None, body.tenant_id.as_ref())
            }
            Self::Cancel(body) => (None, body.tenant_id.as_ref()),
            Self::ApplyRegistryAuthSecret(body) => (None, Some(&body.tenant_id)),
            Self::DeleteTenant(body)
            | Self::ApplyTenant(body)
            | Self::SuspendTenant(body)
            | Self::ResumeTenant(body) => (None, Some(&body.tenant_id)),
        }
    }

    /// The app whose members it stands for.
    pub fn app(&self) -> Option<&Id> {
        match self {
            Self::ApplyEnv(body) => body.app.as_ref(),
            Self::GroupRollback(body) => Some(&body.app),
            _ => self.group()?.app.as_ref(),
        }
    }

    pub fn listed_services(&self) -> Option<&[Lifecycle]> {
        self.group()?.services.as_deref()
    }

    fn group(&self) -> Option<&Group> {
        match self {
            Self::GroupStart(body) | Self::GroupStop(body) | Self::GroupUpgrade(body) | Self::GroupConverge(body) => {
                Some(body)
            }
            _ => None,
        }
    }

    pub fn scope(&self) -> Scope {
        match self {
            Self::ApplyRegistryAuthSecret(_) | Self::DeleteTenant(_) | Self::ApplyTenant(_) => Scope::Tenant,
            // It has no service, and so stands in no line.
            Self::Cancel(_) => Scope::Service,
            _ if self.ids().0.is_some() => Scope::Service,
            _ => Scope::Group,
        }
    }
}

/// Removes `null`s, and the empty strings that Go publishers send for fields they didn't set.
fn drop_absent(body: &mut Value) {
    let Value::Object(fields) = body else { return };
    fields.retain(|_, value| !value.is_null() && value != "");
    if let Some(Value::Object(configs)) = fields.get_mut("configs") {
        configs.retain(|_, value| !value.is_null());
    }
    if let Some(Value::Array(members)) = fields.get_mut("services") {
        members.iter_mut().for_each(drop_absent);
    }
}
