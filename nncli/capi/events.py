"""Events: work that goes on in a thread of its own."""

import threading
from collections.abc import Callable

from nncli.capi import messages
from nncli.capi.abi import Handle, Pointer, export
from nncli.devices.c_interface import PREFIX
from nncli.errors import BadData, NnapiError, as_nnapi_error


class Event(Handle):
    noun = "event"

    def __init__(self, work: Callable[[], None]) -> None:
        super().__init__()
        self._error: NnapiError | None = None
        self.is_reported = False
        self._thread = threading.Thread(target=self._do, args=(work,), daemon=False)
        self._thread.start()

    def _do(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as cause:
            self._error = as_nnapi_error(cause)

    def outcome(self) -> NnapiError | None:
        """Waits for the work, and gives its error."""
        self._thread.join()
        return self._error

    @export("Event_wait", locks=False)
    def wait(self) -> None:
        if error := self.outcome():
            self.is_reported = True
            raise error

    @export("Event_getSyncFenceFd")
    def get_sync_fence(self, descriptor: Pointer) -> None:
        raise BadData("the event has no sync fence; those exist only on Android")


@export("Event_createFromSyncFenceFd")
def create_from_sync_fence(descriptor: int, event: Pointer) -> None:
    raise BadData(f"descriptor {descriptor} is not a sync fence; those exist only on Android")


@export("Event_free")
def free(event: int) -> None:
    found = Event.release(event)
    if found and (error := found.outcome()) and not found.is_reported:
        messages.show_error(f"{PREFIX}Execution_startCompute", error)
