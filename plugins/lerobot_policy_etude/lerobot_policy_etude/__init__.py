"""Registers the policy type `etude` with LeRobot."""

from lerobot_policy_etude.configuration_etude import EtudeConfig as EtudeConfig
