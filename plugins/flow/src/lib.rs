//! Flow-control plugins: saturation detectors, admission, and the queue's ordering and fairness.

mod agent_identity;
mod concurrency_detector;
mod edf_ordering;
mod fcfs_ordering;
mod global_strict_fairness;
mod parameters;
mod probabilistic_admitter;
mod program_aware_fairness;
mod programs;
mod round_robin_fairness;
mod slo_deadline_ordering;
mod stages;
mod static_usage_limit;
mod utilization_detector;
