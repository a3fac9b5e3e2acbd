---
- name: End all that this launch made
  block:
    # A launch may have happened though its answer was lost. And EC2 may not list a new instance at once.
    - name: Find the instance by its name
      vars:
        selection: [--filters, "Name=tag:Name,Values={{ launch }}", --query, "Reservations[].Instances[].InstanceId"]
      ansible.builtin.command:
        argv: "{{ ec2 + ['describe-instances'] + selection }}"
      when: launched is defined and launched is failed
      register: listed
      until: listed.rc == 0 and (listed.stdout | from_json | length > 0 or listed.attempts >= 3)
      retries: 10
      delay: 5
      changed_when: false

    - name: Terminate it
      vars:
        instances: >-
          {{ listed.stdout | from_json if launched is failed
             else (launched.stdout | from_json).Instances | map(attribute='InstanceId') | list }}
      when: launched is defined and instances | length > 0
      ansible.builtin.command:
        argv: "{{ ec2 + ['terminate-instances', '--instance-ids'] + instances }}"
      register: terminated
      until: terminated.rc == 0
      retries: 10
      delay: 6
      changed_when: true

  always:
    - name: Remove the folder of the key
      ansible.builtin.file:
        path: "{{ scratch.path }}"
        state: absent

    - name: Delete the key from EC2
      ansible.builtin.command:
        argv: "{{ ec2 + ['delete-key-pair', '--key-name', launch] }}"
      changed_when: true
