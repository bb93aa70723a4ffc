import os
from select import select

from kombu import Consumer
from kombu.asynchronous import Hub

from kinfold.worker.runtime.broker import TASK, celery_app
from kinfold.worker.runtime.folder_broker import BELL


def test_a_message_wakes_a_live_worker_once_and_passes_over_a_dead_one(backend):
    live, dead = (backend.settings.folder("workers") / name for name in ("live", "dead"))
    live.mkdir()
    dead.mkdir()
    os.mkfifo(dead / BELL)
    app, hub, messages = celery_app(backend.settings, live), Hub(), []
    with app.connection_for_read() as connection:
        Consumer(connection, app.amqp.queues["kinfold"], on_message=messages.append).consume()
        connection.register_with_event_loop(hub)
        ((bell, (answer, _)),) = hub.readers.items()
        assert not select([bell], [], [], 0)[0]
        celery_app(backend.settings).send_task(TASK)
        assert select([bell], [], [], 0)[0]
        answer()
        assert [message.headers["task"] for message in messages] == [TASK]
        assert not select([bell], [], [], 0)[0]
        messages[0].ack()
    hub.close()
