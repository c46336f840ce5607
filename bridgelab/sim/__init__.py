"""Simulators: one adapter for each, and the camera and perception that MuJoCo ones share."""
