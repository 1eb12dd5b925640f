apiVersion: v2
name: warmlane
description: An Endpoint Picker for LLM serving that routes by cached prefix and by load
type: application
version: 0.1.0
appVersion: "0.1.0"
