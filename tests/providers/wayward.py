"""A provider whose library does all that a library should not."""

import os
import subprocess
import time

from msgspec import Struct

from cobaltlike.providers import Refused


class Wayward:
    class Settings(Struct):
        pass

    def __init__(self, settings, site):
        print("chatter at the start")

    def poll(self, handle):
        match handle:
            case "refuse":
                raise Refused("no\x1b[2J")
            case "bug":
                raise KeyError("oops")
            case "crash":
                os.write(2, b"segmentation fault\n")
                os.abort()
            case "stall":
                with open("child", "w") as file:
                    print(subprocess.Popen(["sleep", "1000"]).pid, file=file)
                time.sleep(1000)
        print("chatter")
        return os.getpid()
