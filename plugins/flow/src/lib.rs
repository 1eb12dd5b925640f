//! Flow-control plugins: saturation detectors, admission, and the queue's ordering and fairness.

mod agent_identity;
mod concurrency_detector;
mod edf_ordering;
mod fcfs_ordering;
mod global_strict_fairness;
mod max_saturation_detector;
mod parameters;
mod priorities;
mod priority_holdback;
mod probabilistic_admitter;
mod program_aware_fairness;
mod programs;
mod round_robin_fairness;
mod session;
mod slo_deadline_ordering;
mod soft_reflective_ceiling;
mod stages;
mod static_usage_limit;
mod thunder_agent;
mod utilization_detector;
