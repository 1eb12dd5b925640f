//! Which of a request's claims are believed.
