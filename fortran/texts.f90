! The calls that give text or keep bytes. Results are allocated to their length.
module sherd_fortran_texts
    use sherd_fortran_base
    implicit none
    private
    public :: sherd_describe, sherd_config_get, sherd_checkpoint_describe, sherd_set_user_data, &
              sherd_user_data, sherd_checkpoint_user_data

    integer(c_int64_t), parameter :: longest = 4096
contains
    subroutine deliver(status, buffer, text, ierr)
        integer(c_int), intent(in) :: status
        character(*), intent(in) :: buffer
        character(:), allocatable, intent(out) :: text
        integer, intent(out), optional :: ierr
        text = ""
        if (status == 0) text = buffer(:index(buffer, c_null_char) - 1)
        call report(status, ierr)
    end subroutine

    subroutine sherd_describe(engine, name, text, ierr)
        type(sherd_engine), intent(in) :: engine
        character(*), intent(in) :: name
        character(:), allocatable, intent(out) :: text
        integer, intent(out), optional :: ierr
        character(longest, c_char) :: buffer
        integer(c_int) :: status
        status = c_sherd_describe(engine%handle, to_c(name), buffer, longest)
        call deliver(status, buffer, text, ierr)
    end subroutine

    subroutine sherd_config_get(config, ranks, key, text, ierr)
        type(sherd_config), intent(in) :: config
        integer(c_int), intent(in) :: ranks
        character(*), intent(in) :: key
        character(:), allocatable, intent(out) :: text
        integer, intent(out), optional :: ierr
        character(longest, c_char) :: buffer
        integer(c_int) :: status
        status = c_sherd_config_get(config%handle, ranks, to_c(key), buffer, longest)
        call deliver(status, buffer, text, ierr)
    end subroutine

    subroutine sherd_checkpoint_describe(checkpoint, name, text, ierr)
        type(sherd_checkpoint), intent(in) :: checkpoint
        character(*), intent(in) :: name
        character(:), allocatable, intent(out) :: text
        integer, intent(out), optional :: ierr
        type(c_ptr) :: address
        address = c_null_ptr
        call report(c_sherd_checkpoint_describe(checkpoint%handle, to_c(name), address), ierr)
        text = from_c(address)
    end subroutine

    ! Without `bytes`, it removes the name.
    subroutine sherd_set_user_data(engine, name, bytes, ierr)
        type(sherd_engine), intent(in) :: engine
        character(*), intent(in) :: name
        integer(c_int8_t), intent(in), optional :: bytes(:)
        integer, intent(out), optional :: ierr
        integer(c_int8_t), allocatable, target :: copy(:)
        if (present(bytes)) then
            copy = bytes
            call report(c_sherd_set_user_data(engine%handle, to_c(name), address_of(copy), &
                                              size(copy, kind=c_int64_t)), ierr)
        else
            call report(c_sherd_set_user_data(engine%handle, to_c(name), c_null_ptr, -1_c_int64_t), ierr)
        end if
    end subroutine

    ! Leaves `bytes` unallocated if there are none.
    subroutine fetch(getter, handle, name, bytes, ierr)
        procedure(c_sherd_user_data) :: getter
        type(c_ptr), intent(in) :: handle
        character(*), intent(in) :: name
        integer(c_int8_t), allocatable, intent(out), target :: bytes(:)
        integer, intent(out), optional :: ierr
        integer(c_int64_t) :: size, copied
        integer(c_int) :: status
        size = -1
        status = getter(handle, to_c(name), c_null_ptr, 0_c_int64_t, size)
        if (status == 0 .and. size >= 0) then
            allocate (bytes(size))
            status = getter(handle, to_c(name), address_of(bytes), size, copied)
        end if
        call report(status, ierr)
    end subroutine

    subroutine sherd_user_data(engine, name, bytes, ierr)
        type(sherd_engine), intent(in) :: engine
        character(*), intent(in) :: name
        integer(c_int8_t), allocatable, intent(out) :: bytes(:)
        integer, intent(out), optional :: ierr
        call fetch(c_sherd_user_data, engine%handle, name, bytes, ierr)
    end subroutine

    subroutine sherd_checkpoint_user_data(checkpoint, name, bytes, ierr)
        type(sherd_checkpoint), intent(in) :: checkpoint
        character(*), intent(in) :: name
        integer(c_int8_t), allocatable, intent(out) :: bytes(:)
        integer, intent(out), optional :: ierr
        call fetch(c_sherd_checkpoint_user_data, checkpoint%handle, name, bytes, ierr)
    end subroutine
end module
