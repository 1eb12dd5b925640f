//! Builds requests, endpoints and a scripted world for tests of Warmlane plugins.
