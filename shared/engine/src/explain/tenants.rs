//! How a tenant stands.

use crate::basics::units::Dollars;
use crate::config::Tenant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum TenantState {
    Active,
    Suspended,
    OverBudget,
}

pub fn state(limits: &Tenant, spent: Dollars) -> TenantState {
    match (limits.suspended, limits.stopping_budget(spent)) {
        (true, _) => TenantState::Suspended,
        (false, Some(_)) => TenantState::OverBudget,
        (false, None) => TenantState::Active,
    }
}
