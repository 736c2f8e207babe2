"""What a run asks of Kafka."""

import asyncio

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions


def add_partition(settings, partitions):
    async def add():
        admin = AIOKafkaAdminClient(bootstrap_servers=settings.kafka_bootstrap)
        try:
            await admin.start()
            await admin.create_partitions({settings.kafka_topic: NewPartitions(partitions + 1)})
        finally:
            await admin.close()

    asyncio.run(add())


def uncommitted(settings, partitions):
    """How many offsets the topic has, and how many of them the group has not committed."""

    async def ask():
        named = [TopicPartition(settings.kafka_topic, number) for number in range(partitions)]
        options = {"group_id": settings.kafka_group, "enable_auto_commit": False}
        async with AIOKafkaConsumer(bootstrap_servers=settings.kafka_bootstrap, **options) as asker:
            total = sum((await asker.end_offsets(named)).values())
            return total, total - sum([await asker.committed(at) or 0 for at in named])

    return asyncio.run(ask())


def last_lists(settings):
    """Each user's last record on the list topic."""

    async def read():
        topic, last = settings.kafka_list_topic, {}
        named = [TopicPartition(topic, number) for number in range(settings.kafka_partitions)]
        async with AIOKafkaConsumer(bootstrap_servers=settings.kafka_bootstrap) as consumer:
            consumer.assign(named)
            await consumer.seek_to_beginning()
            for partition, end in (await consumer.end_offsets(named)).items():
                while await consumer.position(partition) < end:
                    for records in (await consumer.getmany(partition, timeout_ms=500)).values():
                        last |= {record.key.decode(): record.value for record in records}
        return last

    return asyncio.run(asyncio.wait_for(read(), 300))
