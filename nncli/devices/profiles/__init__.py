"""Devices that exist only as a description. formats/profile.md specifies the file."""

from nncli.devices.profiles.driver import ProfileDriver, feature_level_driver, profile_driver

__all__ = ["ProfileDriver", "feature_level_driver", "profile_driver"]
