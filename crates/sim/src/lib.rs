//! A model of an inference engine, and simulated pods that serve it.
