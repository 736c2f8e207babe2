# Each stage starts its server as the real image does: without root, and with its data in the same place.
ARG BASE

FROM ${BASE} AS base
LABEL headrace.stand-in=true
ENV PATH=/opt/programs/bin:${PATH}

FROM base AS redis
COPY programs /opt/programs
RUN install --directory --owner 999 /data
USER 999
WORKDIR /data
# The real image is compiled with protected mode off, so that other containers can connect.
ENTRYPOINT ["sh", "-c", "exec \"$@\" --protected-mode no", "sh"]

FROM base AS prometheus
RUN apt-get update && apt-get install --yes --no-install-recommends prometheus
RUN install --directory --owner nobody /prometheus
USER nobody
WORKDIR /prometheus
ENTRYPOINT ["prometheus"]

FROM base AS kafka
RUN apt-get update && apt-get install --yes --no-install-recommends openjdk-17-jre-headless
COPY programs /opt/programs
COPY start-kafka.sh /opt/
RUN install --directory --owner 1000 /var/lib/kafka/data
USER 1000
CMD ["bash", "/opt/start-kafka.sh"]
