//! A filter and a scorer that are written in the profile, in the Common Expression Language.

mod binding;
mod expression;
mod expression_filter;
mod expression_scorer;
mod type_check;
mod variable;
