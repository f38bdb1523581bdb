"""After a command has made deliveries due: see that something will send them."""

from typing import TYPE_CHECKING

from webhookd.cli.output import say
from webhookd.hermes import control
from webhookd.presence import anyone_alive

if TYPE_CHECKING:
    from webhookd.instance import Instance


def hand_to_worker(instance: "Instance") -> None:
    config = instance.config
    if control.start_worker(config) or control.is_autostarted(config.state_dir):
        return
    if instance.database.is_sqlite and not anyone_alive(config.state_dir):  # else one may be elsewhere
        say("No worker is running, so nothing goes until `webhookd run` or `webhookd flush`.", err=True)
