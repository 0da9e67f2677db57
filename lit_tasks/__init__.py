"""Face recognition, pose, gait and image classification as Lightning modules.

Each task is a subpackage. Nothing is imported here, so that the command starts quickly.
"""
