"""Face recognition, pose, gait and image classification as Lightning modules.

Each task is a subpackage. Nothing is imported here, so that the command starts quickly.
"""

__version__ = "0.1.0"
