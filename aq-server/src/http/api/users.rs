use aq_core::Privilege;
use aq_forms::definitions::User;
use aq_forms::values::Named;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::http::error::{Answer, Problem};
use crate::http::exchange::{Created, Json};
use crate::http::route::{Call, Routes, routes};

pub(super) fn add(routes: &mut Routes) {
    routes!(routes, {
        GET "/api/users" Manage list_users "List users and their privileges";
        POST "/api/users" Manage add_user "Add a user";
        DELETE "/api/users/{user}" Manage remove_user "Remove a user, which ends its logins";
        PUT "/api/users/{user}/password" Manage set_password "Give a user another password, which ends its logins";
        POST "/api/users/{user}/grant" Manage grant "Give a user a privilege";
        POST "/api/users/{user}/revoke" Manage revoke "Take a privilege back";
    });
}

async fn list_users(call: Call, (): ()) -> Answer<Json<Vec<User>>> {
    Ok(Json(call.admin().users().await?.into_iter().map(User::of).collect()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewUser {
    name: String,
    password: String,
    /// Gives it the privilege `manage`.
    #[serde(default)]
    admin: bool,
}

async fn add_user(call: Call, Json(new): Json<NewUser>) -> Answer<Created> {
    call.admin().add_user(&new.name, &new.password).await?;
    if new.admin {
        let manage = aq_core::Grant::on_any_queue(Privilege::Manage, new.name);
        call.admin().grant_user(manage).await?;
    }
    Ok(Created)
}

async fn remove_user(call: Call, (): ()) -> Answer<()> {
    Ok(call.admin().remove_user(call.name("user")).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewPassword {
    password: String,
}

async fn set_password(call: Call, Json(new): Json<NewPassword>) -> Answer<()> {
    Ok(call.admin().set_password(call.name("user"), &new.password).await?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GrantTarget {
    privilege: Named<Privilege>,
    queue: Option<String>,
    /// Instead of `queue`: every queue, present and future.
    #[serde(default)]
    any_queue: bool,
    /// With `queue`: only this subscriber's copies, as its transformation leaves them.
    subscriber: Option<String>,
    /// Instead of `queue`: the transformation that `execute` is on.
    transform: Option<String>,
}

impl GrantTarget {
    fn to(self, user: &str) -> Answer<aq_core::Grant> {
        use aq_core::Grant;
        let privilege = self.privilege.0;
        Ok(match (self.queue, self.subscriber, self.any_queue, self.transform) {
            (Some(queue), None, false, None) => Grant::on_queue(privilege, queue, user),
            (Some(queue), Some(name), false, None) => {
                Grant::on_subscriber(privilege, queue, name, user)
            }
            (None, None, true, None) => Grant::on_any_queue(privilege, user),
            (None, None, false, Some(name)) => Grant::on_transform(privilege, name, user),
            _ => {
                let cause = "give either queue, perhaps with subscriber, or any_queue or transform";
                return Err(Problem::invalid(cause));
            }
        })
    }
}

async fn grant(call: Call, Json(target): Json<GrantTarget>) -> Answer<()> {
    Ok(call.admin().grant_user(target.to(call.name("user"))?).await?)
}

async fn revoke(call: Call, Json(target): Json<GrantTarget>) -> Answer<()> {
    Ok(call.admin().revoke_user(target.to(call.name("user"))?).await?)
}
